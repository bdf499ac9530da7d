//! Encoders against decoders. The decoders themselves are judged by the `gguf` package, in `xtask`.

use kvern_quant::DType;

#[test]
fn each_format_keeps_the_precision_of_its_bits() {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<f32> = (0..4096).map(|_| rng.f32() * 2.0 - 1.0).collect();
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        let named = dtype.name().chars().find_map(|letter| letter.to_digit(10));
        // Small floats are as coarse as this near their largest.
        let bits = match dtype {
            DType::MXFP4 | DType::NVFP4 => 3,
            DType::F8_E4M3 => 5,
            _ => named.filter(|_| dtype.is_quantised()).unwrap_or(8),
        };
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
fn models_trained_in_signs_or_in_three_levels_are_stored_exactly() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (dtype, levels) in [(DType::Q1_0, &[-1.0, 1.0][..]), (DType::Q2_0, &[-1.0, 0.0, 1.0])] {
        let scale = |at: usize| (1 + at / 128) as f32 / 1024.0;
        let values: Vec<f32> = (0..4096).map(|at| scale(at) * levels[rng.usize(..levels.len())]).collect();
        let importance: Vec<f32> = (0..4096).map(|_| rng.f32()).collect();
        let mut bytes = dtype.encode_to_vec(&values);
        assert_eq!(dtype.decode_to_vec(&bytes), values, "{dtype}");
        dtype.quantise(&values, Some(&importance), &mut bytes);
        assert_eq!(dtype.decode_to_vec(&bytes), values, "{dtype} with importance");
    }
}

#[test]
fn eight_bit_floats_round_to_nearest_even_and_overflow_to_nan() {
    let code = |value: f32| DType::F8_E4M3.encode_to_vec(&[value])[0];
    let values = DType::F8_E4M3.decode_to_vec(&Vec::from_iter(0..0x7f));
    for (pair, low) in values.windows(2).zip(0..) {
        let middle = pair[0].midpoint(pair[1]);
        let found = [pair[0], middle.next_down(), middle, middle.next_up(), -pair[1]].map(code);
        assert_eq!(found, [low, low, low + low % 2, low + 1, 0x80 + low + 1]);
    }
    assert_eq!([464.0, 465.0, f32::MAX].map(code), [0x7e, 0x7f, 0x7f]);
}

#[test]
fn sizes_need_whole_blocks_and_never_overflow() {
    assert_eq!(DType::Q4_K.bytes_for(512), Some(288));
    assert_eq!(DType::Q4_K.bytes_for(576), None);
    assert_eq!(DType::F32.bytes_for(usize::MAX / 2), None);
}

#[test]
fn what_is_not_finite_reaches_its_own_block_and_no_other() {
    for &dtype in DType::ALL.iter().filter(|dtype| !matches!(dtype, DType::I32 | DType::MXFP4 | DType::NVFP4))
    {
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
