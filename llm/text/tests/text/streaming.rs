//! Streamed decoding and stop strings.

use kvern_text::{DecodeOptions, Detokenizer, StopFilter};

use crate::fixtures::*;

#[test]
fn partial_characters_are_held_back() {
    for metadata in [byte_level("gpt-2", &[]), sentence_piece(&[])] {
        let (tokenizer, mut decoder) = (build(&metadata), Detokenizer::default());
        let pieces: Vec<_> = "🦀歪🦀".bytes().map(|byte| decoder.push(&tokenizer, byte.into())).collect();
        assert_eq!(pieces, ["", "", "", "🦀", "", "", "歪", "", "", "", "🦀"]);
        assert_eq!(decoder.finish(), "");
    }
}

#[test]
fn any_bytes_stream_as_they_decode_at_once() {
    let tokenizer = build(&byte_level("gpt-2", &[]));
    let mut random = fastrand::Rng::with_seed(4);
    let alphabet = [b'a', 0x80, 0x9F, 0xA6, 0xC3, 0xE6, 0xED, 0xF0, 0xFF];
    for _ in 0..3000 {
        let bytes: Vec<u8> =
            (0..random.usize(..8)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let mut decoder = Detokenizer::default();
        let streamed: String = bytes.iter().map(|&byte| decoder.push(&tokenizer, byte.into())).collect();
        assert_eq!(streamed + &decoder.finish(), String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn options_decide_control_tokens_and_the_first_space() {
    let tokenizer = build(&sentence_piece(&["<s>"]));
    let mut ids = tokenizer.encode("<s>a a", SPECIAL);
    ids.push(1_000_000);
    assert_eq!(tokenizer.decode(&ids, DecodeOptions::default()), " a a");
    assert_eq!(tokenizer.decode(&ids, SHOWN), "<s> a a");
    assert_eq!(tokenizer.decode(&ids, DecodeOptions { starts_text: true, ..Default::default() }), "a a");
}

#[test]
fn the_start_of_a_stop_string_comes_out_at_the_end() {
    let mut filter = StopFilter::new(["", "歪🦀"]);
    assert_eq!(filter.push("a歪"), "a");
    assert_eq!((filter.finish().as_str(), filter.stopped()), ("歪", None));
}

#[test]
fn stop_strings_cut_a_stream_where_they_cut_the_whole_text() {
    let parts = ["a", "b", "歪"];
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..5000 {
        let stops: Vec<_> = (0..2).map(|_| random_text(&mut random, &parts, 4) + "a").collect();
        let pieces: Vec<_> = (0..6).map(|_| random_text(&mut random, &parts, 4)).collect();
        let text = pieces.concat();
        let prefixes = (0..=text.len()).filter_map(|end| text.get(..end));
        let mut cuts =
            prefixes.filter_map(|prefix| stops.iter().filter_map(|stop| prefix.strip_suffix(stop)).min());
        let cut = cuts.next();

        let mut filter = StopFilter::new(&stops);
        let streamed: String = pieces.iter().map(|piece| filter.push(piece)).collect();
        assert_eq!(streamed + &filter.finish(), cut.unwrap_or(&text), "{stops:?} in {pieces:?}");
        assert_eq!(filter.stopped().is_some(), cut.is_some());
    }
}
