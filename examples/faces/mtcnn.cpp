// Nothing here names a dtype: the caller's autocast scope decides.
#include "mtcnn.hpp"

namespace mtcnn {
namespace {

/// The dense layers were trained on features in the order width, height, channel.
Tensor flatten(const Tensor &x) { return contiguous(x.permute({0, 3, 2, 1})).reshape({x.shape()[0], -1}); }

} // namespace

PNet::PNet(const Weights &state)
    : conv1(state, "pnet.conv1"), conv2(state, "pnet.conv2"), conv3(state, "pnet.conv3"),
      conv4_1(state, "pnet.conv4_1"), conv4_2(state, "pnet.conv4_2"), prelu1(state, "pnet.prelu1"),
      prelu2(state, "pnet.prelu2"), prelu3(state, "pnet.prelu3") {}

Prediction PNet::operator()(Tensor x) const {
    x = conv1(x, prelu1);
    x = pool1(x);
    x = conv2(x, prelu2);
    x = conv3(x, prelu3);
    return {conv4_2(x), softmax(conv4_1(x), 1), {}};
}

RNet::RNet(const Weights &state)
    : conv1(state, "rnet.conv1"), conv2(state, "rnet.conv2"), conv3(state, "rnet.conv3"), prelu1(state, "rnet.prelu1"),
      prelu2(state, "rnet.prelu2"), prelu3(state, "rnet.prelu3"), prelu4(state, "rnet.prelu4"),
      dense4(state, "rnet.dense4"), dense5_1(state, "rnet.dense5_1"), dense5_2(state, "rnet.dense5_2") {}

Prediction RNet::operator()(Tensor x) const {
    x = conv1(x, prelu1);
    x = pool1(x);
    x = conv2(x, prelu2);
    x = pool2(x);
    x = conv3(x, prelu3);
    x = dense4(flatten(x), prelu4);
    return {dense5_2(x), softmax(dense5_1(x), 1), {}};
}

ONet::ONet(const Weights &state)
    : conv1(state, "onet.conv1"), conv2(state, "onet.conv2"), conv3(state, "onet.conv3"), conv4(state, "onet.conv4"),
      prelu1(state, "onet.prelu1"), prelu2(state, "onet.prelu2"), prelu3(state, "onet.prelu3"),
      prelu4(state, "onet.prelu4"), prelu5(state, "onet.prelu5"), dense5(state, "onet.dense5"),
      dense6_1(state, "onet.dense6_1"), dense6_2(state, "onet.dense6_2"), dense6_3(state, "onet.dense6_3") {}

Prediction ONet::operator()(Tensor x) const {
    x = conv1(x, prelu1);
    x = pool1(x);
    x = conv2(x, prelu2);
    x = pool2(x);
    x = conv3(x, prelu3);
    x = pool3(x);
    x = conv4(x, prelu4);
    x = dense5(flatten(x), prelu5);
    return {dense6_2(x), softmax(dense6_1(x), 1), dense6_3(x)};
}

} // namespace mtcnn
