//! Pictures and recordings: the checks that kvern makes before their decoders, and its use of what those give.

use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};
use kvern_media::{Filter, Image, Recording, Size};

/// Larger pictures and longer recordings only take longer.
const MOST: usize = 1 << 18;

pub fn run(input: &[u8]) -> bool {
    match Image::new(input.to_vec()) {
        Ok(image) if image.size().area() > MOST => false,
        Ok(image) => image.decode().map(|pixels| pixels.resize(Size::square(3), Filter::Bicubic)).is_ok(),
        Err(_) => {
            let mut samples = Vec::new();
            let read = Recording::new(input.to_vec()).and_then(|mut it| it.fill(&mut samples, MOST));
            assert!(samples.iter().all(|sample| sample.is_finite()));
            read.is_ok()
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    use ImageFormat::{Bmp, Gif, Jpeg, Png, WebP};
    let picture = RgbImage::from_fn(9, 5, |x, y| Rgb([x as u8 * 25, y as u8 * 50, 0]));
    let saved = |format| {
        let mut file = Cursor::new(Vec::new());
        picture.write_to(&mut file, format).unwrap();
        file.into_inner()
    };
    // 64 samples of 16 bits, at 8 kHz.
    let header =
        b"RIFF\xa4\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x80\x3e\0\0\x02\0\x10\0data\x80\0\0\0";
    let wav = header.iter().copied().chain(0..128).collect();
    [Jpeg, Png, WebP, Gif, Bmp].map(saved).into_iter().chain([wav]).collect()
}

#[test]
fn no_damage_to_a_seed_panics() {
    let mut random = fastrand::Rng::with_seed(0);
    for seed in seeds() {
        let mut is_read = || {
            let mut file = seed.clone();
            (0..3).for_each(|_| file[random.usize(..seed.len())] = random.u8(..));
            run(&file)
        };
        assert!((0..300).filter(|_| !is_read()).count() > 0);
    }
}
