#include "picture.hpp"

#include <algorithm>
#include <stdexcept>

// From picture/src/lib.rs. Each returns null, or what went wrong.
extern "C" {
const char *picture_read(const char *path, void *(*allocate)(void *context, uint32_t width, uint32_t height),
                         void *context);
const char *picture_write(const char *path, const void *rgb, uint32_t width, uint32_t height);
}
static_assert(sizeof(Picture::Colour) == 3);

Picture Picture::read(const std::string &path) {
    const auto allocate = [](void *context, uint32_t width, uint32_t height) noexcept -> void * {
        Picture &picture = *static_cast<Picture *>(context);
        picture.width_ = static_cast<int>(width);
        picture.height_ = static_cast<int>(height);
        picture.pixels_.resize(size_t{width} * height);
        return picture.pixels_.data();
    };
    Picture picture;
    if (const char *problem = picture_read(path.c_str(), allocate, &picture))
        throw std::runtime_error("cannot read '" + path + "': " + problem);
    return picture;
}

void Picture::write(const std::string &path) const {
    if (const char *problem = picture_write(path.c_str(), pixels_.data(), width_, height_))
        throw std::runtime_error("cannot write '" + path + "': " + problem);
}

Rectangle Picture::clip(const Rectangle &area) const {
    return {std::max(area.left, 0), std::max(area.top, 0), std::min(area.right, width_),
            std::min(area.bottom, height_)};
}

void Picture::fill(const Rectangle &area, Colour colour) {
    const auto [left, top, right, bottom] = clip(area);
    for (int y = top; y < bottom; y++)
        for (int x = left; x < right; x++)
            pixels_[static_cast<size_t>(y) * width_ + x] = colour;
}

void Picture::outline(const Rectangle &area, int thickness, Colour colour) {
    const auto [left, top, right, bottom] = clip(area);
    fill({left, top, right, top + thickness}, colour);
    fill({left, bottom - thickness, right, bottom}, colour);
    fill({left, top, left + thickness, bottom}, colour);
    fill({right - thickness, top, right, bottom}, colour);
}
