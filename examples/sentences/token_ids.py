"""Tokenizes a file with one sentence a line: token_ids.py TOKENIZER.json SENTENCES.txt

Each line of the output has a sentence's token ids, a tab and the sentence. A file named - is standard input.
"""

import codecs
import re
import sys
from pathlib import Path

from tokenizers import Tokenizer

# Where sentence-transformers cuts this model's input.
MOST_TOKENS = 256
UNKNOWN = "[UNK]"


def read_sentences(path: str) -> list[str]:
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        sys.exit(f"Cannot read '{path}': {error.strerror}. It should be a text file with one sentence a line.")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        sys.exit(f"Line {line} of '{path}' is not {error.encoding.upper()}. Save the file as UTF-8.")
    if "\0" in text:
        sys.exit(f"'{path}' has NUL bytes, so it is binary, or UTF-16 without a byte order mark. Save it as UTF-8.")
    sentences = [" ".join(line.split()) for line in re.split("[\r\n]", text) if line.strip()]
    if not sentences:
        sys.exit(f"'{path}' has no sentences.")
    return sentences


def main(tokenizer_path: str, path: str) -> None:
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    for number, sentence in enumerate(read_sentences(path), 1):
        encoding = tokenizer.encode(sentence)
        if encoding.overflowing:
            print(f"Sentence {number} is cut to its first {MOST_TOKENS} tokens.", file=sys.stderr)
        if UNKNOWN in encoding.tokens:
            print(f"Sentence {number} has words that the model cannot read; all such look alike.", file=sys.stderr)
        sys.stdout.buffer.write(f"{' '.join(map(str, encoding.ids))}\t{sentence}\n".encode())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
