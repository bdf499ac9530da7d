//! Trains a classifier of clothes, saves its parameters, and scores the saved ones on the test set.
//!
//! Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence). Debian's
//! package `dataset-fashion-mnist` installs it in the folder below.
//!
//! `cargo run --release -p kvern --example fashion_mnist -- /usr/share/datasets/fashion-mnist clothes.gguf`

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Instant;

use kvern::{AdamW, Builder, DType, Device, DeviceOptions, Inputs, Optimizer, Session, Tensor, Weights};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PIXELS: usize = 28 * 28;
/// Each layer's name, inputs and outputs.
const LAYERS: [(&str, usize, usize); 2] = [("hidden", PIXELS, 256), ("classes", 256, 10)];
const BATCH: usize = 128;
const EPOCHS: usize = 5;
/// The learning rate falls in a straight line from this to 0.
const FIRST_RATE: f32 = 0.003;
const SEED: u64 = 1;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (folder, file, options) = match &arguments[..] {
        [folder, file] => (folder, file, DeviceOptions::new()),
        [folder, file, threads] => (folder, file, DeviceOptions::new().threads(threads.parse()?)),
        _ => return Err("usage: fashion_mnist DATA_FOLDER OUTPUT.{gguf,safetensors} [THREADS]".into()),
    };
    let device = Device::with(&options)?;
    let (training, test) = (Images::read(folder.as_ref(), "train")?, Images::read(folder.as_ref(), "t10k")?);

    let started = Instant::now();
    let parameters = train(&device, &training)?;
    let images = EPOCHS * (training.labels.len() / BATCH) * BATCH;
    println!("training, images a second: {:.0}", images as f64 / started.elapsed().as_secs_f64());

    parameters.save(file)?;
    println!("test accuracy: {:.4}", accuracy(&device, &Weights::load(file)?, &test)?);
    Ok(())
}

/// The logits of a batch of images.
fn network<'g>(g: &'g Builder, images: Tensor<'g>) -> Tensor<'g> {
    let layer = |x: Tensor<'g>, (name, inputs, outputs)| {
        let weight = g.parameter(&format!("{name}.weight"), [inputs, outputs]);
        x.matmul(weight) + g.parameter(&format!("{name}.bias"), [outputs])
    };
    layer(layer(images, LAYERS[0]).relu(), LAYERS[1])
}

fn train(device: &Device, data: &Images) -> Result<Weights> {
    let g = Builder::new();
    let logits = network(&g, g.input("images", DType::F32, [BATCH, PIXELS]));
    let loss = logits.cross_entropy(g.input("labels", DType::I32, [BATCH])).mean_all();
    AdamW::new().minimize(loss, g.input("rate", DType::F32, [1]));
    g.output("loss", loss);

    let mut initial = Weights::new();
    for (name, inputs, outputs) in LAYERS {
        let bound = (inputs as f32).sqrt().recip();
        initial.insert_uniform(&format!("{name}.weight"), [inputs, outputs], bound, SEED)?;
        initial.insert_uniform(&format!("{name}.bias"), [outputs], bound, SEED)?;
    }
    let mut session = Session::new(device, g.finish()?, &initial)?;

    let (mut random, mut order) = (fastrand::Rng::with_seed(SEED), Vec::from_iter(0..data.labels.len()));
    let (steps, mut batch) = (order.len() / BATCH, Images::default());
    for epoch in 0..EPOCHS {
        random.shuffle(&mut order);
        let mut total_loss = 0.0;
        for (step, picks) in order.chunks_exact(BATCH).enumerate() {
            batch.pick(data, picks);
            let rate = [FIRST_RATE * (1.0 - (epoch * steps + step) as f32 / (EPOCHS * steps) as f32)];
            let inputs = Inputs::new().values("images", &batch.pixels).indices("labels", &batch.labels);
            session.run(&inputs.values("rate", &rate))?;
            total_loss += session.output("loss")?[0];
        }
        println!("epoch {} loss: {:.4}", epoch + 1, total_loss / steps as f32);
    }
    Ok(session.parameters()?)
}

fn accuracy(device: &Device, parameters: &Weights, data: &Images) -> Result<f64> {
    let g = Builder::new();
    g.output("guesses", network(&g, g.input("images", DType::F32, [data.labels.len(), PIXELS])).argmax());
    let mut session = Session::new(device, g.finish()?, parameters)?;
    session.run(&Inputs::new().values("images", &data.pixels))?;
    let right = session.output_indices("guesses")?.iter().zip(&data.labels).filter(|(a, b)| a == b).count();
    Ok(right as f64 / data.labels.len() as f64)
}

#[derive(Default)]
struct Images {
    /// From 0 to 1.
    pixels: Vec<f32>,
    labels: Vec<i32>,
}

impl Images {
    fn read(folder: &Path, part: &str) -> Result<Self> {
        let pixels = read_idx(&folder.join(format!("{part}-images-idx3-ubyte.gz")), 3)?;
        let labels = read_idx(&folder.join(format!("{part}-labels-idx1-ubyte.gz")), 1)?;
        if pixels.len() != labels.len() * PIXELS {
            return Err(format!("the {part} files do not hold one 28 by 28 image for each label").into());
        }
        let pixels = pixels.into_iter().map(|pixel| f32::from(pixel) / 255.0).collect();
        Ok(Self { pixels, labels: labels.into_iter().map(i32::from).collect() })
    }

    /// Replaces these images with some of `all`.
    fn pick(&mut self, all: &Self, picks: &[usize]) {
        self.pixels.clear();
        self.labels.clear();
        for &pick in picks {
            self.pixels.extend_from_slice(&all.pixels[pick * PIXELS..][..PIXELS]);
            self.labels.push(all.labels[pick]);
        }
    }
}

/// The bytes in a gzipped IDX file, which follow four bytes of type and four for each axis.
fn read_idx(path: &Path, axes: u8) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| flate2::read::GzDecoder::new(file).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let data = bytes.strip_prefix(&[0, 0, 8, axes]).and_then(|rest| rest.get(4 * usize::from(axes)..));
    Ok(data.ok_or_else(|| format!("{} is no IDX file of bytes with {axes} axes", path.display()))?.into())
}
