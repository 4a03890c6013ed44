// Finds the faces in a PNG or JPEG, prints their boxes, and writes the picture with them drawn.
#include "common/program.hpp"
#include "detector.hpp"

#include <algorithm>
#include <cmath>

namespace {

void draw(Picture &picture, const mtcnn::Face &face) {
    const auto pixel = [](float at) { return static_cast<int>(std::lround(at)); };
    const auto [left, top, right, bottom] = face.box;
    const int pen = std::max(2, pixel((right - left) / 50));
    picture.outline({pixel(left), pixel(top), pixel(right), pixel(bottom)}, pen, {0, 255, 0});
    for (const auto [x, y] : face.landmarks)
        picture.fill({pixel(x) - pen, pixel(y) - pen, pixel(x) + pen, pixel(y) + pen}, {255, 0, 0});
}

void find_faces(const program::Arguments &arguments) {
    const std::string &input = arguments.operands[1], &output = arguments.operands[2];
    const mtcnn::Detector detect{autocast::Weights(arguments.operands[0])};
    Picture picture = Picture::read(input);

    const autocast::Scope scope(arguments.scope());
    // Boxes compete by their scores, and bf16 would round all those above 0.998 to 1.
    if (arguments.scope() != AC_DTYPE_NONE)
        autocast::Scope::set_policy(AC_OP_SOFTMAX, AC_POLICY_FP32);
    const program::Stopwatch stopwatch;
    const std::vector<mtcnn::Face> faces = detect(picture);

    std::printf("%s, %d x %d: %zu face%s, %s\n", input.c_str(), picture.width(), picture.height(), faces.size(),
                faces.size() == 1 ? "" : "s", stopwatch.report(arguments).c_str());
    if (std::min(picture.width(), picture.height()) < detect.smallest_face)
        std::printf("The picture is smaller than the smallest face that is looked for, %d pixels.\n",
                    detect.smallest_face);
    if (!faces.empty())
        std::printf("%9s %9s %9s %9s %9s\n", "left", "top", "right", "bottom", "score");
    for (const mtcnn::Face &face : faces) {
        const auto [left, top, right, bottom] = face.box;
        std::printf("%9.3f %9.3f %9.3f %9.3f %9.5f\n", left, top, right, bottom, face.score);
        draw(picture, face);
    }
    picture.write(output);
    std::printf("Wrote %s\n", output.c_str());
}

} // namespace

int main(int argc, char **argv) { return program::run(argc, argv, "MTCNN.safetensors PICTURE OUTPUT", 3, find_faces); }
