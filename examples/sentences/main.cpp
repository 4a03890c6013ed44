// Embeds the sentences that token_ids.py has tokenized, and prints how similar they are.
#include "common/program.hpp"
#include "minilm.hpp"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <numeric>
#include <sstream>

namespace {

using autocast::Tensor;

constexpr size_t batch_size = 16;
/// More sentences than this would not fit across a terminal.
constexpr size_t widest_table = 16;

struct Sentences {
    std::vector<minilm::TokenIds> ids;
    std::vector<std::string> texts;
};

Sentences read(const std::string &path) {
    std::ifstream file(path);
    if (!file)
        throw std::runtime_error("cannot read '" + path + "'");
    Sentences sentences;
    for (std::string line; std::getline(file, line);) {
        const size_t tab = line.find('\t');
        std::istringstream numbers(line.substr(0, tab));
        sentences.ids.emplace_back(std::istream_iterator<int64_t>(numbers), std::istream_iterator<int64_t>());
        if (tab == line.npos || !numbers.eof() || sentences.ids.back().empty())
            throw std::runtime_error("line " + std::to_string(sentences.ids.size()) + " of '" + path +
                                     "' is not token ids, a tab and a sentence; token_ids.py writes those");
        sentences.texts.push_back(line.substr(tab + 1));
    }
    if (sentences.ids.size() < 2)
        throw std::runtime_error("comparing takes at least two sentences, one a line");
    return sentences;
}

/// Sentences of like length share a batch, since each is padded to the longest.
Tensor encode(const minilm::Model &model, const std::vector<minilm::TokenIds> &ids, ac_dtype precision) {
    std::vector<size_t> order(ids.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return ids[a].size() < ids[b].size(); });

    const autocast::Scope scope(precision);
    std::vector<Tensor> rows(ids.size());
    for (size_t first = 0; first < ids.size(); first += batch_size) {
        std::vector<minilm::TokenIds> batch;
        for (size_t i = first; i < std::min(ids.size(), first + batch_size); i++)
            batch.push_back(ids[order[i]]);
        const Tensor embeddings = model.encode(batch);
        for (size_t i = 0; i < batch.size(); i++)
            rows[order[first + i]] = embeddings.slice(0, i, i + 1);
    }
    return cat(rows);
}

/// With every sentence. No scope is open here, so this product is f32.
std::vector<float> similarities(const Tensor &embeddings, size_t sentence) {
    return linear(embeddings.select(0, sentence), embeddings).values();
}

void print_nearest(const Tensor &embeddings, const std::vector<std::string> &texts) {
    std::printf("\n%5s %8s %11s\n", "", "nearest", "similarity");
    for (size_t i = 0; i < texts.size(); i++) {
        std::vector<float> row = similarities(embeddings, i);
        row[i] = -2;
        const size_t nearest = std::max_element(row.begin(), row.end()) - row.begin();
        std::printf("%5zu %8zu %11.3f  %s\n", i + 1, nearest + 1, row[nearest], texts[i].c_str());
    }
}

void print_table(const Tensor &embeddings, size_t count) {
    std::printf("\n%5s", "");
    for (size_t i = 0; i < count; i++)
        std::printf(" %6zu", i + 1);
    for (size_t i = 0; i < count; i++) {
        std::printf("\n%5zu", i + 1);
        for (float similarity : similarities(embeddings, i))
            std::printf(" %6.3f", similarity);
    }
    std::printf("\n");
}

void compare(const program::Arguments &arguments) {
    const minilm::Model model{autocast::Weights(arguments.operands[0])};
    const auto [ids, texts] = read(arguments.operands[1]);

    const program::Stopwatch stopwatch;
    Tensor embeddings = encode(model, ids, arguments.scope());
    std::printf("%zu sentences, %s\n", ids.size(), stopwatch.report(arguments).c_str());

    print_nearest(embeddings.freeze(), texts);
    if (ids.size() <= widest_table)
        print_table(embeddings, ids.size());
}

} // namespace

int main(int argc, char **argv) { return program::run(argc, argv, "MODEL.safetensors TOKEN_IDS", 2, compare); }
