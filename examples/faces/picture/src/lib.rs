//! The `image` crate's PNG and JPEG codecs behind two C functions, which picture.cpp wraps.

use image::{DynamicImage, ExtendedColorType, ImageDecoder, ImageFormat, ImageReader, ImageResult, RgbaImage};
use std::cell::RefCell;
use std::error::Error;
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

/// Gives room for `width * height * 3` bytes.
type Allocate = unsafe extern "C" fn(context: *mut c_void, width: u32, height: u32) -> *mut u8;

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

/// Null for success, or a message that lasts until this thread's next failure.
fn outcome(result: Result<(), Box<dyn Error>>) -> *const c_char {
    let Err(error) = result else { return ptr::null() };
    MESSAGE.set(CString::new(error.to_string().trim_end().replace('\0', " ")).unwrap_or_default());
    MESSAGE.with_borrow(|message| message.as_ptr())
}

fn path_of(text: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(text.to_bytes()))
}

fn upright(mut decoder: impl ImageDecoder) -> ImageResult<DynamicImage> {
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// The contents decide the format, whatever the file is called.
fn decode(path: &Path) -> Result<RgbaImage, Box<dyn Error>> {
    let bytes = std::fs::read(path)?;
    let format = match image::guess_format(&bytes) {
        Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => format,
        Ok(other) => return Err(format!("it is in the {other:?} format; convert it to PNG or JPEG").into()),
        Err(_) if bytes.is_empty() => return Err("the file is empty".into()),
        Err(_) => return Err("it is neither a PNG nor a JPEG".into()),
    };
    let decoder = ImageReader::with_format(std::io::Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > 1 << 28 {
        return Err(format!("{width} x {height} pixels are too many; scale it down").into());
    }
    Ok(upright(decoder)?.into_rgba8())
}

/// Reads a file as upright 8-bit RGB, with white behind anything transparent.
///
/// # Safety
/// `path` is a C string, and `allocate` gives the room that it is asked for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn picture_read(path: *const c_char, allocate: Allocate, context: *mut c_void) -> *const c_char {
    // SAFETY: the caller's promise.
    outcome(decode(path_of(unsafe { CStr::from_ptr(path) })).map(|image| {
        let (width, height) = image.dimensions();
        // SAFETY: the caller's promise.
        let rgb = unsafe { slice::from_raw_parts_mut(allocate(context, width, height), image.len() / 4 * 3) };
        for (to, from) in rgb.chunks_exact_mut(3).zip(image.pixels()) {
            let alpha = u32::from(from[3]);
            for (to, &colour) in to.iter_mut().zip(&from.0) {
                *to = ((u32::from(colour) * alpha + 255 * (255 - alpha) + 127) / 255) as u8;
            }
        }
    }))
}

/// Writes 8-bit RGB in the format that the name ends in.
///
/// # Safety
/// `path` is a C string, and `rgb` has `width * height * 3` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn picture_write(path: *const c_char, rgb: *const u8, width: u32, height: u32) -> *const c_char {
    // SAFETY: the caller's promise.
    let (path, rgb) =
        unsafe { (path_of(CStr::from_ptr(path)), slice::from_raw_parts(rgb, width as usize * height as usize * 3)) };
    outcome(match ImageFormat::from_path(path) {
        Ok(ImageFormat::Png | ImageFormat::Jpeg) => {
            image::save_buffer(path, rgb, width, height, ExtendedColorType::Rgb8).map_err(Into::into)
        }
        _ => Err("the name must end in .png, .jpg or .jpeg".into()),
    })
}
