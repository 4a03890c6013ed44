#include "detector.hpp"

#include <algorithm>
#include <cmath>

namespace mtcnn {
namespace {

using Faces = std::vector<Face>;

constexpr int window = 12, window_stride = 2;
/// Each level of the pyramid has half the area of the one before.
constexpr double pyramid_step = 0.709;
constexpr float pnet_threshold = 0.6f, rnet_threshold = 0.7f, onet_threshold = 0.7f;
/// Bounds the memory that a crowded picture takes.
constexpr size_t crops_at_once = 64;

/// The pixels that cell `index` of `cells` averages, in PyTorch's "area" interpolation.
std::pair<int, int> span(int first, int end, int64_t index, int64_t cells) {
    const int64_t length = end - first;
    return {first + index * length / cells, first + ((index + 1) * length + cells - 1) / cells};
}

/// Areas of the picture as one channels-last batch, each resized to height x width and scaled to about [-1, 1].
Tensor crop(const Picture &picture, const std::vector<Rectangle> &areas, int64_t height, int64_t width) {
    const Tensor batch = Tensor::zeros(AC_F32, {static_cast<int64_t>(areas.size()), height, width, 3});
    float *out = static_cast<float *>(batch.data());
    for (const Rectangle &area : areas)
        for (int64_t row = 0; row < height; row++) {
            const auto [top, bottom] = span(area.top, area.bottom, row, height);
            for (int64_t column = 0; column < width; column++) {
                const auto [left, right] = span(area.left, area.right, column, width);
                int64_t sums[3] = {};
                for (int y = top; y < bottom; y++)
                    for (int x = left; x < right; x++)
                        for (int channel = 0; channel < 3; channel++)
                            sums[channel] += picture.at(x, y)[channel];
                const auto count = static_cast<float>((bottom - top) * (right - left));
                for (int64_t sum : sums)
                    *out++ = (static_cast<float>(sum) / count - 127.5f) / 128;
            }
        }
    return batch.permute({0, 3, 1, 2});
}

/// The model counts pixels from 1, and includes both edges.
Rectangle area_of(const Picture &picture, const Box &box) {
    return picture.clip({static_cast<int>(box.left) - 1, static_cast<int>(box.top) - 1, static_cast<int>(box.right),
                         static_cast<int>(box.bottom)});
}

/// `edge` is 1 where a box's size includes both its edges, and 0 where it does not; the stages differ.
float size_of(const Box &box, float edge) {
    return std::max(0.f, box.right - box.left + edge) * std::max(0.f, box.bottom - box.top + edge);
}

Box intersection(const Box &a, const Box &b) {
    return {std::max(a.left, b.left), std::max(a.top, b.top), std::min(a.right, b.right), std::min(a.bottom, b.bottom)};
}

float share_of_union(const Box &a, const Box &b) {
    const float shared = size_of(intersection(a, b), 0);
    return shared / (size_of(a, 0) + size_of(b, 0) - shared);
}

float share_of_smaller(const Box &a, const Box &b) {
    return size_of(intersection(a, b), 1) / std::min(size_of(a, 1), size_of(b, 1));
}

/// Non-maximum suppression: drops each face that overlaps a surer one by more than `limit`.
Faces suppress(Faces faces, float (*overlap)(const Box &, const Box &), float limit) {
    std::stable_sort(faces.begin(), faces.end(), [](const Face &a, const Face &b) { return a.score > b.score; });
    Faces kept;
    for (const Face &face : faces)
        if (std::none_of(kept.begin(), kept.end(), [&](const Face &k) { return overlap(k.box, face.box) > limit; }))
            kept.push_back(face);
    return kept;
}

Faces corrected(Faces faces, float edge) {
    for (Face &face : faces) {
        const auto [left, top, right, bottom] = face.box;
        const float width = right - left + edge, height = bottom - top + edge;
        const Box &by = face.offsets;
        face.box = {left + by.left * width, top + by.top * height, right + by.right * width,
                    bottom + by.bottom * height};
    }
    return faces;
}

/// Grows each box to a square, and drops those that have left the picture.
Faces squared(const Picture &picture, const Faces &faces) {
    Faces inside;
    for (Face face : faces) {
        const float width = face.box.right - face.box.left, height = face.box.bottom - face.box.top;
        const float side = std::max(width, height);
        const float left = face.box.left + width / 2 - side / 2, top = face.box.top + height / 2 - side / 2;
        face.box = {left, top, left + side, top + side};
        if (!area_of(picture, face.box).empty())
            inside.push_back(face);
    }
    return inside;
}

/// The windows that P-Net takes for faces, in the picture shrunk by `scale`.
Faces propose(const PNet &pnet, const Picture &picture, double scale) {
    const auto shrunk = [&](int size) { return static_cast<int64_t>(size * scale + 1); };
    const Rectangle whole{0, 0, picture.width(), picture.height()};
    const Prediction map = pnet(crop(picture, {whole}, shrunk(picture.height()), shrunk(picture.width())));
    const std::vector<float> scores = map.probabilities.select(1, 1).values();
    const std::vector<float> offsets = map.offsets.permute({0, 2, 3, 1}).values();
    const auto columns = static_cast<size_t>(map.offsets.shape()[3]);
    const auto unshrunk = [&](size_t at) { return std::floor(static_cast<float>(at) / static_cast<float>(scale)); };

    Faces faces;
    for (size_t i = 0; i < scores.size(); i++) {
        if (scores[i] < pnet_threshold)
            continue;
        const size_t x = i % columns * window_stride, y = i / columns * window_stride;
        const Box box{unshrunk(x + 1), unshrunk(y + 1), unshrunk(x + window), unshrunk(y + window)};
        const float *by = &offsets[4 * i];
        faces.push_back({box, scores[i], {by[0], by[1], by[2], by[3]}, {}});
    }
    return faces;
}

/// The candidates that `net` accepts when it sees each as a `side` x `side` crop, with what it says of them.
template <class Net>
Faces examine(const Net &net, int side, float threshold, const Picture &picture, const Faces &candidates) {
    Faces accepted;
    for (size_t first = 0; first < candidates.size(); first += crops_at_once) {
        std::vector<Rectangle> areas;
        for (size_t i = first; i < std::min(candidates.size(), first + crops_at_once); i++)
            areas.push_back(area_of(picture, candidates[i].box));
        const Prediction said = net(crop(picture, areas, side, side));
        const std::vector<float> scores = said.probabilities.select(1, 1).values(), offsets = said.offsets.values();
        const std::vector<float> marks = said.landmarks ? said.landmarks.values() : std::vector<float>();

        for (size_t i = 0; i < areas.size(); i++) {
            const Box &box = candidates[first + i].box;
            const float *by = &offsets[4 * i];
            Face face{box, scores[i], {by[0], by[1], by[2], by[3]}, {}};
            for (size_t k = 0; !marks.empty() && k < face.landmarks.size(); k++)
                face.landmarks[k] = {box.left - 1 + (box.right - box.left + 1) * marks[10 * i + k],
                                     box.top - 1 + (box.bottom - box.top + 1) * marks[10 * i + 5 + k]};
            if (face.score > threshold)
                accepted.push_back(face);
        }
    }
    return accepted;
}

} // namespace

std::vector<Face> Detector::operator()(const Picture &picture) const {
    Faces faces;
    const int shorter = std::min(picture.width(), picture.height());
    for (double scale = double{window} / smallest_face; shorter * scale >= window; scale *= pyramid_step) {
        const Faces level = suppress(propose(pnet, picture, scale), share_of_union, 0.5f);
        faces.insert(faces.end(), level.begin(), level.end());
    }
    faces = squared(picture, corrected(suppress(faces, share_of_union, 0.7f), 0));

    faces = examine(rnet, 24, rnet_threshold, picture, faces);
    faces = squared(picture, corrected(suppress(faces, share_of_union, 0.7f), 1));

    faces = examine(onet, 48, onet_threshold, picture, faces);
    return suppress(corrected(faces, 1), share_of_smaller, 0.7f);
}

} // namespace mtcnn
