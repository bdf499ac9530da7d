//! Files as people save them. `cargo xtask conformance pictures speech` has many more, from other programs.

use std::f32::consts::TAU;
use std::io::Cursor;

use image::{DynamicImage, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use kvern_media::{Image, Recording, Size};

fn saved(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// White on the left, and black on the right.
fn halves() -> RgbImage {
    RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]))
}

fn refusal(file: &[u8]) -> String {
    Image::new(file.to_vec()).and_then(|image| image.decode().map(drop)).unwrap_err().to_string()
}

#[test]
fn a_photograph_is_turned_upright() {
    let quarter_turn =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let file = saved(halves(), ImageFormat::Jpeg);
    let image = Image::new([&file[..2], quarter_turn, &file[2..]].concat()).unwrap();
    assert_eq!(image.size(), Size { width: 16, height: 32 });
    let pixels = image.decode().unwrap();
    assert!(
        pixels.row(0).iter().all(|pixel| pixel[0] > 250) && pixels.row(31).iter().all(|pixel| pixel[0] < 5)
    );
}

#[test]
fn transparency_shows_white() {
    let veil = RgbaImage::from_fn(3, 1, |x, _| Rgba([0, 0, 0, [0, 51, 255][x as usize]]));
    let pixels = Image::new(saved(veil, ImageFormat::Png)).unwrap().decode().unwrap();
    assert_eq!(pixels.row(0), [[255; 3], [204; 3], [0; 3]]);
}

#[test]
fn what_cannot_be_shown_is_named() {
    let (jpeg, mut bmp) = (saved(halves(), ImageFormat::Jpeg), saved(halves(), ImageFormat::Bmp));
    bmp[18..26].copy_from_slice([30_000_u32.to_le_bytes(); 2].as_flattened());
    for (file, cause) in [
        (&jpeg[..jpeg.len() - 9], "end early"),
        (&bmp, "too large"),
        (b"\0\0\0\x18ftypheic\0\0\0\0", "a HEIC picture"),
        (b"", "an empty file"),
    ] {
        assert!(refusal(file).contains(cause), "{}", refusal(file));
    }
}

#[test]
fn sound_keeps_its_pitch_and_its_timing_at_any_rate() {
    let tone = |at: usize, rate: usize| (TAU * 440.0 * at as f32 / rate as f32).sin() / 2.0;
    for rate in [8000, 16_000, 44_100] {
        // The right channel is silent.
        let frames = (0..rate).flat_map(|at| [(tone(at, rate) * 32_768.0) as i16, 0]);
        let numbers = |numbers: [usize; 2]| numbers.map(|number| (number as u32).to_le_bytes()).concat();
        let [whole, data] = [36 + 4 * rate, 4 * rate].map(|len| (len as u32).to_le_bytes());
        let format =
            [b"WAVEfmt \x10\0\0\0\x01\0\x02\0", &numbers([rate, 4 * rate])[..], b"\x04\0\x10\0"].concat();
        let mut file = [b"RIFF", &whole, &format[..], b"data", &data].concat();
        file.extend(frames.flat_map(i16::to_le_bytes));

        let mut samples = Vec::new();
        Recording::new(file).unwrap().fill(&mut samples, usize::MAX).unwrap();
        assert_eq!(samples.len(), Recording::RATE);
        let error = |at: usize| (samples[at] - tone(at, Recording::RATE) / 2.0).abs();
        assert!((500..15_500).map(error).fold(0.0, f32::max) < 0.03, "{rate}");
    }
}
