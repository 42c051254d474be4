//! candle: a small transformer with generated weights is trained, then predicts.

use candle_core::{D, Device, Result, Tensor, Var};
use candle_nn::{Optimizer, SGD, loss, ops};
use fastrand::Rng;
use rows::Checksum;

const WORDS: usize = 1_000;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const LAYERS: usize = 2;
const BATCH: usize = 8;
const TRAINING_STEPS: usize = 6;
const PREDICTIONS: usize = 24;

/// The embedding, then for each layer the matrices that `layer` names.
fn generate_weights(rng: &mut Rng) -> Result<Vec<Var>> {
    let square = (WIDTH, WIDTH);
    let layer = [square, square, square, square, (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)];
    let matrix = |(rows, columns)| {
        let values = (0..rows * columns).map(|_| (rng.f32() - 0.5) / 8.0).collect();
        Var::from_vec(values, (rows, columns), &Device::Cpu)
    };
    [(WORDS, WIDTH)].into_iter().chain(layer.repeat(LAYERS)).map(matrix).collect()
}

fn normalise(input: &Tensor) -> Result<Tensor> {
    input.broadcast_div(&(input.sqr()?.mean_keepdim(D::Minus1)? + 1e-5)?.sqrt()?)
}

/// `input` has a row for each token of each sequence in the batch.
fn layer(input: &Tensor, [query, key, value, output, up, down]: &[Tensor; 6]) -> Result<Tensor> {
    let normal = normalise(input)?;
    let heads = |matrix| {
        let split = normal.matmul(matrix)?.reshape((BATCH, (), HEADS, WIDTH / HEADS))?;
        split.transpose(1, 2)?.contiguous()
    };
    let scores = (heads(query)?.matmul(&heads(key)?.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
    let mixed = ops::softmax(&scores, D::Minus1)?.matmul(&heads(value)?)?;
    let attended = (input + mixed.transpose(1, 2)?.reshape(((), WIDTH))?.matmul(output)?)?;
    &attended + normalise(&attended)?.matmul(up)?.relu()?.matmul(down)?
}

fn logits(weights: &[Tensor], tokens: &Tensor) -> Result<Tensor> {
    let (embedding, layers) = (&weights[0], weights[1..].as_chunks().0);
    let input = embedding.index_select(tokens, 0)?;
    let hidden = layers.iter().try_fold(input, |hidden, matrices| layer(&hidden, matrices))?;
    normalise(&hidden)?.matmul(&embedding.t()?)
}

/// A batch of sequences that all have one random length.
fn random_tokens(rng: &mut Rng) -> Result<Tensor> {
    let count = BATCH * rng.usize(16..128);
    Tensor::from_iter((0..count).map(|_| rng.u32(..WORDS as u32)), &Device::Cpu)
}

pub fn train_and_predict() -> Result<Checksum> {
    let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
    let variables = generate_weights(&mut rng)?;
    let weights: Vec<_> = variables.iter().map(|variable| variable.as_tensor().clone()).collect();
    let mut optimizer = SGD::new(variables, 0.1)?;
    for _ in 0..TRAINING_STEPS {
        let tokens = random_tokens(&mut rng)?;
        let loss = loss::cross_entropy(&logits(&weights, &tokens)?, &tokens)?;
        optimizer.backward_step(&loss)?;
        sum.add_hash(loss.to_scalar::<f32>()?.to_bits());
    }
    let frozen: Vec<_> = weights.iter().map(Tensor::detach).collect();
    for _ in 0..PREDICTIONS {
        let predicted = logits(&frozen, &random_tokens(&mut rng)?)?.argmax(D::Minus1)?;
        sum.add_hash(predicted.to_vec1::<u32>()?);
    }
    Ok(sum)
}
