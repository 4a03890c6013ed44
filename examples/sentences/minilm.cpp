// The caller's autocast scope decides the precision. In bf16 the products and what lies between them are bf16; adding
// the f32 residual brings each block back to f32, as in PyTorch.
#include "minilm.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace minilm {
namespace {

Tensor scalar(double value) { return Tensor::from_values({static_cast<float>(value)}, {}); }

/// Attention's three projections as one, so that their input is cast and read once. Scaling the query's parameters here
/// saves a pass over the scores, and a rounding, in every call.
nn::Linear projections(const Weights &state, const std::string &name) {
    const nn::Linear query(state, name + ".query"), key(state, name + ".key"), value(state, name + ".value");
    const Tensor scale = scalar(1 / std::sqrt(head_size));
    return {autocast::cat({mul(query.weight, scale), key.weight, value.weight}),
            autocast::cat({mul(query.bias, scale), key.bias, value.bias})};
}

/// From [batch, heads, tokens, head_size] to [batch, tokens, hidden_size].
Tensor join_heads(const Tensor &x) {
    return contiguous(x.permute({0, 2, 1, 3})).reshape({x.shape()[0], -1, hidden_size});
}

Tensor normalize(const Tensor &x) {
    const std::vector<float> values = x.values();
    return mul(x, scalar(1 / std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0))));
}

} // namespace

Embeddings::Embeddings(const Weights &state)
    : word(state.get("embeddings.word_embeddings.weight")),
      position(state.get("embeddings.position_embeddings.weight")),
      token_type(state.get("embeddings.token_type_embeddings.weight")),
      norm(state, "embeddings.LayerNorm", layer_norm_eps) {}

Tensor Embeddings::operator()(const TokenIds &ids, int64_t length) const {
    if (length > position.shape()[0])
        throw std::invalid_argument("a sentence has " + std::to_string(length) + " tokens, and the model takes " +
                                    std::to_string(position.shape()[0]));
    Tensor x = embedding(word, ids).reshape({-1, length, hidden_size});
    x = add(x, token_type.select(0, 0));
    x = add(x, position.slice(0, 0, length));
    return norm(x);
}

SelfAttention::SelfAttention(const Weights &state, const std::string &name)
    : query_key_value(projections(state, name)) {}

Tensor SelfAttention::operator()(const Tensor &x, const Tensor &mask) const {
    const Tensor qkv = query_key_value(x).reshape({x.shape()[0], -1, 3, heads, head_size}).permute({2, 0, 3, 1, 4});
    const Tensor q = qkv.select(0, 0), k = qkv.select(0, 1), v = qkv.select(0, 2);
    Tensor scores = matmul(q, k.permute({0, 1, 3, 2}));
    if (mask)
        scores = add(scores, mask);
    return join_heads(matmul(softmax(scores, -1), v));
}

Layer::Layer(const Weights &state, const std::string &name)
    : attention(state, name + ".attention.self"), attention_output(state, name + ".attention.output.dense"),
      intermediate(state, name + ".intermediate.dense"), output(state, name + ".output.dense"),
      attention_norm(state, name + ".attention.output.LayerNorm", layer_norm_eps),
      output_norm(state, name + ".output.LayerNorm", layer_norm_eps) {}

Tensor Layer::operator()(Tensor x, const Tensor &mask) const {
    x = attention_norm(add(attention_output(attention(x, mask)), x));
    return output_norm(add(output(gelu(intermediate(x))), x));
}

Model::Model(const Weights &state) : embeddings(state) {
    for (int64_t i = 0; i < layer_count; i++)
        layers.emplace_back(state, "encoder.layer." + std::to_string(i));
}

Tensor Model::operator()(const std::vector<TokenIds> &sentences) const {
    size_t longest = 0;
    for (const TokenIds &sentence : sentences)
        longest = std::max(longest, sentence.size());
    // Shorter sentences are padded, and a score of minus infinity keeps attention off the padding.
    TokenIds ids;
    std::vector<float> penalties;
    for (const TokenIds &sentence : sentences)
        for (size_t i = 0; i < longest; i++) {
            ids.push_back(i < sentence.size() ? sentence[i] : pad_token);
            penalties.push_back(i < sentence.size() ? 0 : -INFINITY);
        }
    const auto length = static_cast<int64_t>(longest);
    const bool padded = std::count(penalties.begin(), penalties.end(), -INFINITY) > 0;
    const Tensor mask = padded ? Tensor::from_values(penalties, {-1, 1, 1, length}) : Tensor();

    Tensor x = embeddings(ids, length);
    for (const Layer &layer : layers)
        x = layer(x, mask);
    return x;
}

Tensor Model::encode(const std::vector<TokenIds> &sentences) const {
    const Tensor states = (*this)(sentences);
    std::vector<Tensor> rows;
    for (const TokenIds &sentence : sentences) {
        const Tensor tokens = states.select(0, rows.size()).slice(0, 0, sentence.size());
        rows.push_back(normalize(mean(tokens, {0}, true)));
    }
    return cat(rows);
}

} // namespace minilm
