//! Prints a unit vector for each sentence, with the model that `embed.py --export FOLDER` has written.

use rgtensor::{Device, Program, Tensor};
use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use tokenizers::{EncodeOptions, Result};

fn run() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let usage = "usage: embed_sentences FOLDER [SENTENCE]...; with no sentence, it reads lines";
    let folder = PathBuf::from(arguments.next().ok_or(usage)?);
    let (tokenizer, program) = std::thread::scope(|scope| {
        let tokenizer = scope.spawn(|| tokenizers::from_file(folder.join("tokenizer.json")));
        let program = Program::load(folder.join("program.safetensors"), Device::CPU);
        (tokenizer.join().expect("loading does not panic"), program)
    });
    let (mut program, tokenizer) = (program?, tokenizer?);

    let mut embed = |sentence: &str| -> Result<()> {
        let encodings = tokenizer.encode(sentence, &EncodeOptions::default()).wait()?;
        let tokens: Vec<_> = encodings[0].ids().iter().map(|&token| token as i32).collect();
        let shape = [1, tokens.len()];
        let inputs = [&Tensor::from_slice(&tokens, &shape, Device::CPU)?, &Tensor::full(true, &shape, Device::CPU)?];
        Ok(writeln!(std::io::stdout(), "{:?}", program.run(&inputs)?[0].to_vec::<f32>()?)?)
    };
    if arguments.len() > 0 {
        return arguments.try_for_each(|sentence| embed(&sentence));
    }
    std::io::stdin().lock().lines().try_for_each(|line| embed(&line?))
}

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
