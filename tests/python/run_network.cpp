// Runs one of the examples' networks on the tensor "input" of a safetensors file, and writes its outputs as raw f32.
#include "common/program.hpp"
#include "faces/mtcnn.hpp"
#include "sentences/minilm.hpp"

#include <algorithm>

namespace {

using autocast::Tensor;

std::vector<Tensor> outputs_of(const mtcnn::Prediction &prediction) {
    if (prediction.landmarks)
        return {prediction.offsets, prediction.landmarks, prediction.probabilities};
    return {prediction.offsets, prediction.probabilities};
}

/// Each row holds a sentence's token ids, and then padding.
std::vector<minilm::TokenIds> sentences_in(const Tensor &input) {
    std::vector<minilm::TokenIds> sentences;
    for (int64_t i = 0; i < input.shape()[0]; i++) {
        const std::vector<float> row = input.select(0, i).values();
        sentences.emplace_back(row.begin(), std::find(row.begin(), row.end(), minilm::pad_token));
    }
    return sentences;
}

std::vector<Tensor> forward(const std::string &network, const autocast::Weights &state, const Tensor &input) {
    if (network == "pnet")
        return outputs_of(mtcnn::PNet(state)(input));
    if (network == "rnet")
        return outputs_of(mtcnn::RNet(state)(input));
    if (network == "onet")
        return outputs_of(mtcnn::ONet(state)(input));
    if (network != "minilm")
        throw std::invalid_argument("there is no network called " + network);
    const minilm::Model model(state);
    return {model(sentences_in(input)), model.encode(sentences_in(input))};
}

void run(const program::Arguments &arguments) {
    const autocast::Weights state(arguments.operands[1]), inputs(arguments.operands[2]);
    const autocast::Scope scope(arguments.scope());
    for (const Tensor &output : forward(arguments.operands[0], state, inputs.get("input"))) {
        const std::vector<float> values = output.values();
        std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
}

} // namespace

int main(int argc, char **argv) { return program::run(argc, argv, "pnet|rnet|onet|minilm WEIGHTS INPUT", 3, run); }
