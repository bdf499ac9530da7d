//! Encoders against decoders. The decoders themselves are judged by the `gguf` package, in `xtask`.

use kvern_quant::DType;

#[test]
fn each_format_keeps_the_precision_of_its_bits() {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<f32> = (0..4096).map(|_| rng.f32() * 2.0 - 1.0).collect();
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        let named = dtype.name().chars().find_map(|letter| letter.to_digit(10));
        // Four-bit floats are as coarse as three bits near their largest.
        let bits =
            if dtype == DType::MXFP4 { 3 } else { named.filter(|_| dtype.is_quantised()).unwrap_or(8) };
        let decoded = dtype.decode_to_vec(&dtype.encode_to_vec(&values));
        let squares: f32 = values.iter().zip(&decoded).map(|(a, b)| (a - b) * (a - b)).sum();
        let (error, step) = ((squares / 4096.0).sqrt(), 2.0 / (1 << bits) as f32);
        // Codebooks are made for bell-shaped values, not even ones.
        let share = if dtype.name().starts_with("IQ") && bits < 4 { 0.55 } else { 0.4 };
        assert!(error < share * step, "{dtype}: error {error}, step {step}");
    }
}

#[test]
fn zeros_stay_zeros() {
    for dtype in DType::ALL {
        assert_eq!(dtype.decode_to_vec(&dtype.encode_to_vec(&[0.0; 256])), [0.0; 256], "{dtype}");
    }
}

#[test]
fn sizes_need_whole_blocks_and_never_overflow() {
    assert_eq!(DType::Q4_K.bytes_for(512), Some(288));
    assert_eq!(DType::Q4_K.bytes_for(576), None);
    assert_eq!(DType::F32.bytes_for(usize::MAX / 2), None);
}

#[test]
fn what_is_not_finite_reaches_its_own_block_and_no_other() {
    for &dtype in DType::ALL.iter().filter(|dtype| !matches!(dtype, DType::I32 | DType::MXFP4)) {
        for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let mut values = [0.5; 768];
            values[300] = bad;
            for (at, value) in dtype.decode_to_vec(&dtype.encode_to_vec(&values)).into_iter().enumerate() {
                let is_apart = at / dtype.block_len() != 300 / dtype.block_len();
                assert_eq!(value.is_finite(), is_apart, "{dtype} with {bad}, at {at}");
            }
        }
    }
}
