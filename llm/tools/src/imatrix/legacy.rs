//! llama.cpp's first format for importance matrices, often named `.dat`.
//!
//! It is a count of weights; for each a name, a count of calls and a list of `f32`; and then perhaps a count
//! of chunks and the text's name. Counts are 32 bits, and come before each name and list too.

use std::io::{BufRead, Read};

use kvern_quant::DType;

use super::{Entry, Imatrix};

// The format has no signature, so these tell it from other files.
const MAX_WEIGHTS: u32 = 1 << 20;
const MAX_NAME_LEN: u32 = 1 << 12;

const UNKNOWN: &str = "it is neither GGUF nor in llama.cpp's older format";

pub(super) fn read(mut file: impl BufRead) -> Result<Imatrix, String> {
    let mut imatrix = Imatrix::default();
    let weights = count(&mut file).ok().filter(|weights| (1..=MAX_WEIGHTS).contains(weights));
    for _ in 0..weights.ok_or(UNKNOWN)? {
        let weight = name(&mut file)?;
        let (calls, len) = (count(&mut file)?, count(&mut file)?);
        let sums = DType::F32.decode_to_vec(&bytes(&mut file, 4 * u64::from(len))?);
        if imatrix.entries.insert(weight.clone(), Entry { sums, counts: vec![calls as f32] }).is_some() {
            return Err(format!("it names {} twice", weight.escape_debug()));
        }
    }
    if has_more(&mut file)? {
        imatrix.chunks = count(&mut file)?;
    }
    if has_more(&mut file)? {
        imatrix.datasets.push(name(&mut file)?);
    }
    Ok(imatrix)
}

fn has_more(file: &mut impl BufRead) -> Result<bool, String> {
    file.fill_buf().map(|rest| !rest.is_empty()).map_err(|error| error.to_string())
}

/// Memory grows only as bytes arrive, whatever `len` claims.
fn bytes(file: &mut impl Read, len: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    file.take(len).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() as u64 == len { Ok(bytes) } else { Err("it is truncated".into()) }
}

fn count(file: &mut impl Read) -> Result<u32, String> {
    Ok(bytes(file, 4)?.iter().rfold(0, |count, &byte| count << 8 | u32::from(byte)))
}

fn name(file: &mut impl Read) -> Result<String, String> {
    let len = Some(count(file)?).filter(|&len| len <= MAX_NAME_LEN).ok_or(UNKNOWN)?;
    Ok(String::from_utf8_lossy(&bytes(file, len.into())?).into())
}
