//! The searching encoders against the plain ones. `xtask` compares them with llama.cpp's, on real models.

use kvern_quant::DType::{self, *};

const SEARCHED: [DType; 12] = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS];

/// Bell-shaped, as weights are.
fn weights(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..len).map(|_| (0..6).map(|_| rng.f32() - 0.5).sum()).collect()
}

fn searched(dtype: DType, values: &[f32], importance: Option<&[f32]>) -> Vec<u8> {
    let mut bytes = vec![0xff; dtype.bytes_for(values.len()).unwrap()];
    dtype.quantise(values, importance, &mut bytes);
    bytes
}

fn error(dtype: DType, bytes: &[u8], values: &[f32], importance: &[f32]) -> f32 {
    let misses = dtype.decode_to_vec(bytes).into_iter().zip(values).map(|(stored, value)| stored - value);
    misses.zip(importance).map(|(miss, importance)| importance * miss * miss).sum()
}

#[test]
fn a_search_lowers_the_error_and_importance_lowers_it_where_it_counts() {
    let (values, even) = (weights(8192), [1.0; 8192]);
    let uneven: Vec<f32> = (0..8192).map(|i| if i % 16 == 5 { 100.0 } else { 1.0 }).collect();
    for dtype in SEARCHED {
        let (plain, blind) = (dtype.encode_to_vec(&values), searched(dtype, &values, None));
        let gain = error(dtype, &blind, &values, &even) / error(dtype, &plain, &values, &even);
        assert!(gain < 0.95, "{dtype}: searching leaves {gain} of the error");
        let guided = searched(dtype, &values, Some(&uneven));
        let gain = error(dtype, &guided, &values, &uneven) / error(dtype, &blind, &values, &uneven);
        assert!(gain < 0.7, "{dtype}: importance leaves {gain} of the error");
    }
}

/// These search even in their plain encoders, and have too few levels for the bounds of the others.
#[test]
fn importance_guides_the_types_of_one_and_two_bits() {
    let values = weights(8192);
    let uneven: Vec<f32> = (0..8192).map(|i| if i % 64 == 5 { 1000.0 } else { 1.0 }).collect();
    for dtype in [Q1_0, Q2_0] {
        let [blind, guided] = [None, Some(&uneven[..])]
            .map(|own| error(dtype, &searched(dtype, &values, own), &values, &uneven));
        assert!(guided < 0.7 * blind, "{dtype}: importance leaves {guided} of {blind}");
    }
}

#[test]
fn a_block_does_not_depend_on_its_neighbours() {
    let values = weights(768);
    let importance: Vec<f32> = values.iter().rev().map(|value| value * value).collect();
    for dtype in SEARCHED {
        let blocks = values.chunks(dtype.block_len()).zip(importance.chunks(dtype.block_len()));
        let apart: Vec<u8> = blocks.flat_map(|(values, own)| searched(dtype, values, Some(own))).collect();
        assert_eq!(searched(dtype, &values, Some(&importance)), apart, "{dtype}");
    }
}

#[test]
fn awkward_blocks_stay_close() {
    let shapes: [fn(usize, f32) -> f32; 7] = [
        |_, _| 0.0,
        |_, _| 3.0,
        |_, _| -3.0,
        |_, value| value + 5.0,
        |_, value| value * 20000.0,
        |_, value| value * 1e-30,
        |i, _| if i == 40 { -7.0 } else { 0.0 },
    ];
    let importances = [None, Some([0.0; 256]), Some([f32::MAX; 256]), Some([1e-40; 256])];
    for (index, shape) in shapes.iter().enumerate() {
        let values: Vec<f32> =
            weights(256).into_iter().enumerate().map(|(i, value)| shape(i, value)).collect();
        let size: f32 = values.iter().map(|value| value * value).sum();
        for (dtype, importance) in
            SEARCHED.into_iter().flat_map(|dtype| importances.map(|each| (dtype, each)))
        {
            let bytes = searched(dtype, &values, importance.as_ref().map(|each| &each[..]));
            let error = error(dtype, &bytes, &values, &[1.0; 256]);
            assert!(error <= 0.12 * size, "{dtype}, shape {index}: {error} of {size}");
        }
    }
}
