// MTCNN's three networks (Zhang, Zhang, Li and Qiao, 2016), with the module names of facenet-pytorch.
// Each takes [N, 3, height, width], in any layout, with pixels scaled to about [-1, 1].
#pragma once

#include "common/layers.hpp"

namespace mtcnn {

using autocast::Tensor;
using autocast::Weights;

/// Dimension 1 of each holds the values for one window.
struct Prediction {
    /// How far to move the left, top, right and bottom edges, in widths and heights.
    Tensor offsets;
    /// No face, and face.
    Tensor probabilities;
    /// From O-Net only: five x, then five y, in widths and heights.
    Tensor landmarks;
};

/// Proposes faces: one prediction for every 12 x 12 window of a picture, at a stride of 2.
class PNet {
  public:
    explicit PNet(const Weights &state);
    Prediction operator()(Tensor x) const;

  private:
    nn::Conv2d conv1, conv2, conv3, conv4_1, conv4_2;
    nn::PReLU prelu1, prelu2, prelu3;
    nn::MaxPool2d pool1{2, 2, true};
};

/// Refines proposals, from 24 x 24 crops.
class RNet {
  public:
    explicit RNet(const Weights &state);
    Prediction operator()(Tensor x) const;

  private:
    nn::Conv2d conv1, conv2, conv3;
    nn::PReLU prelu1, prelu2, prelu3, prelu4;
    nn::MaxPool2d pool1{3, 2, true}, pool2{3, 2, true};
    nn::Linear dense4, dense5_1, dense5_2;
};

/// Gives the final boxes and landmarks, from 48 x 48 crops.
class ONet {
  public:
    explicit ONet(const Weights &state);
    Prediction operator()(Tensor x) const;

  private:
    nn::Conv2d conv1, conv2, conv3, conv4;
    nn::PReLU prelu1, prelu2, prelu3, prelu4, prelu5;
    nn::MaxPool2d pool1{3, 2, true}, pool2{3, 2, true}, pool3{2, 2, true};
    nn::Linear dense5, dense6_1, dense6_2, dense6_3;
};

} // namespace mtcnn
