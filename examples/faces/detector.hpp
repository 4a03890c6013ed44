// MTCNN's cascade, with the thresholds and rounding of facenet-pytorch so that both find the same boxes.
#pragma once

#include "mtcnn.hpp"
#include "picture.hpp"

namespace mtcnn {

struct Point {
    float x, y;
};

/// In pixels. It may reach outside the picture.
struct Box {
    float left, top, right, bottom;
};

struct Face {
    Box box;
    float score;
    /// The correction that the latest network proposed for the box, in its widths and heights.
    Box offsets;
    /// The eyes, the nose and the corners of the mouth.
    std::array<Point, 5> landmarks;
};

class Detector {
  public:
    /// In pixels.
    static constexpr int smallest_face = 20;

    explicit Detector(const Weights &state) : pnet(state), rnet(state), onet(state) {}
    /// The surest first.
    std::vector<Face> operator()(const Picture &picture) const;

  private:
    PNet pnet;
    RNet rnet;
    ONet onet;
};

} // namespace mtcnn
