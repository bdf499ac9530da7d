//! Telling formats apart by their first bytes.

use image::ImageFormat;

use crate::Error;

/// Where a mark stands, the mark, and what a file that has it is.
const MARKS: &[(usize, &[u8], &str)] = &[
    (4, b"ftyphei", "a HEIC picture"),
    (4, b"ftyphev", "a HEIC picture"),
    (4, b"ftypmif1", "a HEIF picture"),
    (4, b"ftypavi", "an AVIF picture"),
    (4, b"ftypM4A", "an M4A recording"),
    (4, b"ftyp", "a video"),
    (4, b"JXL ", "a JPEG XL picture"),
    (0, b"\xff\x0a", "a JPEG XL picture"),
    (4, b"jP  ", "a JPEG 2000 picture"),
    (0, b"%PDF", "a PDF document"),
    (0, b"8BPS", "a Photoshop document"),
    (0, b"#!AMR", "an AMR recording"),
    (0, b"\x30\x26\xb2\x75", "a Windows Media file"),
    (0, b"caff", "a CAF recording"),
    (0, b"<svg", "an SVG drawing"),
    (0, b"<?xml", "XML, such as an SVG drawing"),
    (0, b"<", "a web page"),
];

/// The format of a picture, if it is one that can be decoded.
pub(crate) fn of_image(bytes: &[u8]) -> Result<ImageFormat, Error> {
    let format = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
    format.ok_or_else(|| {
        Error::ImageFormat(describe(bytes).unwrap_or("not a picture in any known format".into()))
    })
}

/// What a file that starts with these bytes is, if that is known.
pub(crate) fn describe(start: &[u8]) -> Option<String> {
    let has_mark =
        |(at, mark, _): &&(usize, &[u8], _)| start.get(*at..).is_some_and(|it| it.starts_with(mark));
    match (MARKS.iter().find(has_mark), image::guess_format(start)) {
        (Some(&(.., what)), _) => Some(what.into()),
        (_, Ok(format)) => Some(format!("a picture in the {} format", format!("{format:?}").to_uppercase())),
        _ => start.is_empty().then(|| "an empty file".into()),
    }
}

/// Whether a JPEG file goes on to the marker that ends it. The decoder fills a cut one with grey, and says nothing.
pub(crate) fn is_whole_jpeg(mut bytes: &[u8]) -> bool {
    const START_OF_IMAGE: u8 = 0xd8;
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: u8 = 0xd9;
    // Segments are skipped by their length, since a thumbnail in one has an end of its own.
    loop {
        let skipped = match *bytes {
            [0xff, START_OF_SCAN, ..] => return bytes.windows(2).any(|pair| pair == [0xff, END_OF_IMAGE]),
            [0xff, 0 | 0xff | START_OF_IMAGE, ..] => 1,
            [0xff, _, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => 1,
        };
        let Some(rest) = bytes.get(skipped..) else { return false };
        bytes = rest;
    }
}
