// An 8-bit RGB picture: its files, and drawing on it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

/// The pixels from (left, top) up to, and not including, (right, bottom).
struct Rectangle {
    int left, top, right, bottom;

    bool empty() const { return right <= left || bottom <= top; }
};

class Picture {
  public:
    using Colour = std::array<uint8_t, 3>;

    /// Any PNG or JPEG, turned as its EXIF orientation says, with white behind anything transparent.
    static Picture read(const std::string &path);
    /// A PNG or a JPEG, as the name says.
    void write(const std::string &path) const;

    int width() const { return width_; }
    int height() const { return height_; }
    const Colour &at(int x, int y) const { return pixels_[static_cast<size_t>(y) * width_ + x]; }
    /// The part of `area` that is in the picture.
    Rectangle clip(const Rectangle &area) const;

    void fill(const Rectangle &area, Colour colour);
    void outline(const Rectangle &area, int thickness, Colour colour);

  private:
    int width_ = 0, height_ = 0;
    std::vector<Colour> pixels_;
};
