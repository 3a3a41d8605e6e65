"""Turns text into a WAV file with a Piper voice. The espeak-ng program supplies the phonemes."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import unicodedata
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rgtensor
from pretrained import run_reporting_errors

PAUSE_SECONDS = 0.2
# The voices were trained on single sentences, and attention's cost grows with the square of the length.
MAX_PHONEMES = 400


def voice_files(name: str) -> tuple[Path, Path]:
    """The model and its settings, from a path or from a name such as en_US-ljspeech-medium."""
    if name.endswith(".onnx"):
        return Path(name), Path(f"{name}.json")
    if not (parts := re.fullmatch(r"(([a-z]+)_[A-Z]+)-(.+)-(\w+)", name)):
        raise ValueError(f"{name!r} is neither an .onnx file nor a voice's name, such as en_US-ljspeech-medium")
    from huggingface_hub import hf_hub_download

    stem = f"{parts[2]}/{parts[1]}/{parts[3]}/{parts[4]}/{name}"
    model, settings = (Path(hf_hub_download("rhasspy/piper-voices", stem + end)) for end in (".onnx", ".onnx.json"))
    return model, settings


def espeak(text: str, language: str) -> str:
    if not shutil.which("espeak-ng"):
        raise OSError("the espeak-ng program is not installed: get it from your system's packages, or give --phonemes")
    command = ["espeak-ng", "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]
    # It would read what is between double brackets as its own phoneme codes.
    done = subprocess.run(command, input=text.replace("[[", "[ [") + "\n", capture_output=True, encoding="utf-8")
    if done.returncode:
        raise OSError(f"espeak-ng failed: {done.stderr.strip()}")
    # A name in brackets marks a change of language.
    return " ".join(re.sub(r"\([\w-]+\)", "", done.stdout).split())


class Voice:
    def __init__(self, name: str) -> None:
        model, settings = voice_files(name)
        self.settings = json.loads(settings.read_bytes())
        self.model = rgtensor.onnx.load(model)
        self.rate = self.settings["audio"]["sample_rate"]

    def _spoken(self, words: str) -> str:
        kind = self.settings.get("phoneme_type", "espeak")
        if kind not in ("espeak", "text"):
            raise ValueError(f"the voice takes phonemes of the type {kind!r}: give them with --phonemes")
        return words if kind == "text" else espeak(words, self.settings["espeak"]["voice"])

    def sentences(self, text: str) -> Iterator[str]:
        """The phonemes of each. espeak-ng drops punctuation, which the voice needs, so it gets a clause at a time."""
        sentence: list[str] = []
        for words, mark in re.findall(r"(.+?)(?:([.!?,;:])[.!?\"')”’]*(?:\s+|$)|$)", text.strip(), re.DOTALL):  # noqa: RUF001
            if phonemes := self._spoken(words):
                sentence += (phonemes + mark).split()
            if mark in (".", "!", "?", ""):
                yield from _in_parts(sentence)
                sentence = []
        yield from _in_parts(sentence)

    def tokens(self, phonemes: str) -> list[int]:
        """With a mark at each end, and a blank after each symbol."""
        numbers, symbols = self.settings["phoneme_id_map"], unicodedata.normalize("NFD", phonemes)
        if unknown := sorted(set(symbols) - set(numbers)):
            print(f"the voice has no sound for {' '.join(unknown)}", file=sys.stderr)
        known = [symbol for symbol in symbols if symbol in numbers]
        return [number for symbol in ["^", *known] for number in numbers[symbol] + numbers["_"]] + numbers["$"]

    def say(self, phonemes: str, speed: float, noise: float, speaker: int) -> np.ndarray:
        usual, tokens = self.settings["inference"], self.tokens(phonemes)
        scales = [noise * usual["noise_scale"], usual["length_scale"] / speed, noise * usual["noise_w"]]
        who = {"sid": [speaker]} if "sid" in self.model.inputs else {}
        samples, *_ = self.model(input=[tokens], input_lengths=[len(tokens)], scales=scales, **who).values()
        return samples.numpy().ravel()


def _in_parts(words: list[str]) -> list[str]:
    return [part.strip() for part in re.findall(rf".{{1,{MAX_PHONEMES}}}(?: |$)|\S+", " ".join(words))]


def write_wav(path: str, samples: np.ndarray, rate: int) -> None:
    loudest = max(float(np.abs(samples).max()), 0.01)
    with open(path, "wb") as stream, wave.open(stream) as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * (32767 / loudest)).astype(np.int16).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="read from the standard input if left out")
    parser.add_argument("--output", "-o", default="speech.wav")
    parser.add_argument("--voice", default="en_US-ljspeech-medium", help="a name in rhasspy/piper-voices, or a file")
    parser.add_argument("--speaker", type=int, default=0, help="for a voice that has several")
    parser.add_argument("--speed", type=float, default=1.0)
    parser.add_argument("--noise", type=float, default=1.0, help="0 gives the same speech each time")
    parser.add_argument("--phonemes", action="store_true", help="the text is IPA already, a sentence to a line")
    options = parser.parse_args()
    if not options.speed > 0:
        parser.error("--speed must be above 0")

    text, voice = sys.stdin.read() if options.text is None else options.text, Voice(options.voice)
    if not 0 <= options.speaker < (speakers := voice.settings.get("num_speakers", 1)):
        raise ValueError(f"--speaker must be from 0 to {speakers - 1}")
    sentences = filter(str.strip, text.splitlines()) if options.phonemes else voice.sentences(text)
    sounds = [voice.say(each, options.speed, options.noise, options.speaker) for each in sentences]
    if not sounds:
        raise ValueError("the text has nothing to say")
    pause = np.zeros(int(PAUSE_SECONDS * voice.rate), np.float32)
    samples = np.concatenate([part for sound in sounds for part in (pause, sound)][1:])
    write_wav(options.output, samples, voice.rate)
    print(f"{options.output}: {len(samples) / voice.rate:.1f} s")


if __name__ == "__main__":
    run_reporting_errors(main)
