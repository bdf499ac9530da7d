//! Writing a GGUF file one tensor at a time.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use kvern_quant::DType;

use super::values::{write_string, write_value};
use super::{MAGIC, alignment};
use crate::Metadata;
use crate::limits::{MAX_NAME_BYTES, MAX_RANK};
use crate::tensor::element_count;

const VERSION: u32 = 3;

/// Writes GGUF version 3. The table comes first, so only one tensor need be in memory at a time.
///
/// ```
/// use kvern_files::{Gguf, GgufWriter, Metadata, TensorSource};
/// use kvern_quant::DType;
///
/// let mut metadata = Metadata::default();
/// metadata.insert("general.name", "example");
/// let file = tempfile::NamedTempFile::new()?;
///
/// let mut writer = GgufWriter::new(&file, &metadata, [("ones", DType::F16, &[2, 3][..])])?;
/// writer.write_tensor(&DType::F16.encode_to_vec(&[1.0; 6]))?;
/// writer.finish()?;
///
/// let gguf = Gguf::open(file.path())?;
/// assert_eq!(gguf.metadata(), &metadata);
/// assert_eq!(gguf.tensor("ones").unwrap().shape, [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct GgufWriter<W> {
    out: W,
    alignment: usize,
    /// The name and size of each tensor that is still to be written.
    pending: VecDeque<(String, usize)>,
}

impl<W: Write> GgufWriter<W> {
    /// Writes the metadata and the table of `tensors`: each one's name, type and shape in NumPy order.
    pub fn new<'a>(
        out: W,
        metadata: &Metadata,
        tensors: impl IntoIterator<Item = (&'a str, DType, &'a [usize]), IntoIter: ExactSizeIterator>,
    ) -> io::Result<Self> {
        let tensors = tensors.into_iter();
        let alignment = alignment(metadata).map_err(io::Error::other)?;
        let mut writer = Self { out, alignment, pending: VecDeque::new() };

        let mut head = [*MAGIC, VERSION.to_le_bytes()].concat();
        head.extend((tensors.len() as u64).to_le_bytes());
        head.extend((metadata.iter().len() as u64).to_le_bytes());
        for (key, value) in metadata.iter() {
            write_string(&mut head, key);
            write_value(&mut head, value);
        }
        let mut offset = 0_u64;
        for (name, dtype, shape) in tensors {
            if name.len() > MAX_NAME_BYTES || shape.len() > MAX_RANK {
                return Err(io::Error::other(format!(
                    "tensor {name:.80} exceeds {MAX_RANK} axes, or {MAX_NAME_BYTES} bytes of name"
                )));
            }
            let size = element_count(shape)
                .filter(|_| shape.last().is_none_or(|row| row.is_multiple_of(dtype.block_len())))
                .and_then(|count| dtype.bytes_for(count))
                .ok_or_else(|| io::Error::other(format!("tensor {name}: {dtype} cannot hold {shape:?}")))?;
            write_string(&mut head, name);
            head.extend((shape.len() as u32).to_le_bytes());
            head.extend(shape.iter().rev().flat_map(|&dimension| (dimension as u64).to_le_bytes()));
            head.extend(dtype.gguf_id().to_le_bytes());
            head.extend(offset.to_le_bytes());
            offset += size.next_multiple_of(alignment) as u64;
            writer.pending.push_back((name.to_owned(), size));
        }
        writer.write_padded(&head)?;
        Ok(writer)
    }

    /// Writes the data of the next tensor in the table.
    pub fn write_tensor(&mut self, data: &[u8]) -> io::Result<()> {
        match self.pending.front() {
            Some((_, size)) if *size == data.len() => self.write_padded(data),
            Some((name, size)) => {
                Err(io::Error::other(format!("tensor {name} takes {size} bytes, not {}", data.len())))
            }
            None => Err(io::Error::other("every tensor in the table has been written")),
        }?;
        // Only now, so that `finish` fails after a tensor that failed.
        self.pending.pop_front();
        Ok(())
    }

    /// Checks that the file is complete, and flushes it.
    pub fn finish(mut self) -> io::Result<W> {
        if let Some((name, _)) = self.pending.front() {
            return Err(io::Error::other(format!("tensor {name} has not been written")));
        }
        self.out.flush()?;
        Ok(self.out)
    }

    fn write_padded(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)?;
        let padding = bytes.len().next_multiple_of(self.alignment) - bytes.len();
        io::copy(&mut io::repeat(0).take(padding as u64), &mut self.out).map(drop)
    }
}
