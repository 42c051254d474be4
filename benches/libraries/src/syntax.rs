//! syn: a source file is parsed, its tree cloned, and the clone printed, as a macro would.

use fastrand::Rng;
use quote::ToTokens;
use rows::{Checksum, Outcome, sentence, timed, word};

fn expression(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        return format!("v_{}", word(rng));
    }
    let (left, right) = (expression(rng, depth - 1), expression(rng, depth / 2));
    match rng.u8(..6) {
        0 => format!("({left} + {right} * {})", rng.u16(..)),
        1 => format!("{left}.iter().map(|item| {right}).collect::<Vec<_>>()"),
        2 => format!("(if self.ready {{ {left} }} else {{ {right} }})"),
        3 => format!("(match {left} {{ Some((a, _)) if a > 0 => {right}, _ => return None }})"),
        4 => format!("helpers::f_{}(&{left}, {right})?", word(rng)),
        _ => format!("format!({:?}, {left}, {right})", sentence(rng)),
    }
}

fn item(rng: &mut Rng) -> String {
    let (name, doc) = (word(rng), sentence(rng));
    let body: String = (0..rng.usize(1..6))
        .map(|_| format!("let v_{} = {};\n", word(rng), expression(rng, 3)))
        .collect();
    format!(
        "/// {doc}
        #[derive(Clone, Debug)]
        pub struct T{name}<'a, T: Clone> {{ ready: bool, items: Vec<Option<&'a T>> }}
        impl<'a, T: Clone + Send> T{name}<'a, T> {{
            pub fn f_{name}(&mut self, input: &[u8]) -> Option<Box<T>> {{ {body} None }}
        }}\n"
    )
}

pub fn parse_and_print(scale: usize) -> Outcome {
    let mut rng = Rng::with_seed(1);
    let source: String = (0..scale * 100).map(|_| item(&mut rng)).collect();
    timed(|| {
        let mut sum = Checksum::default();
        for _ in 0..5 {
            let file = syn::parse_file(&source).unwrap();
            sum.add_hash(file.clone().into_token_stream().to_string());
        }
        sum
    })
}
