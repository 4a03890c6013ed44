// all-MiniLM-L6-v2: a six-layer BERT, with the module names of Hugging Face's transformers, and mean pooling.
#pragma once

#include "common/layers.hpp"

#include <vector>

namespace minilm {

using autocast::Tensor;
using autocast::Weights;
using TokenIds = std::vector<int64_t>;

// From the model's config.json.
constexpr int64_t hidden_size = 384, heads = 12, head_size = hidden_size / heads, layer_count = 6, pad_token = 0;
constexpr double layer_norm_eps = 1e-12;

class Embeddings {
  public:
    explicit Embeddings(const Weights &state);
    /// `ids` holds rows of `length` tokens.
    Tensor operator()(const TokenIds &ids, int64_t length) const;

  private:
    Tensor word, position, token_type;
    nn::LayerNorm norm;
};

class SelfAttention {
  public:
    SelfAttention(const Weights &state, const std::string &name);
    /// `mask`, if there is one, is added to the scores.
    Tensor operator()(const Tensor &x, const Tensor &mask) const;

  private:
    nn::Linear query_key_value;
};

class Layer {
  public:
    Layer(const Weights &state, const std::string &name);
    Tensor operator()(Tensor x, const Tensor &mask) const;

  private:
    SelfAttention attention;
    nn::Linear attention_output, intermediate, output;
    nn::LayerNorm attention_norm, output_norm;
};

class Model {
  public:
    explicit Model(const Weights &state);
    /// The last hidden state, [sentences, the longest one's tokens, hidden_size].
    Tensor operator()(const std::vector<TokenIds> &sentences) const;
    /// [sentences, hidden_size] in f32. Each row has length 1, so the product of two is their cosine similarity.
    Tensor encode(const std::vector<TokenIds> &sentences) const;

  private:
    Embeddings embeddings;
    std::vector<Layer> layers;
};

} // namespace minilm
