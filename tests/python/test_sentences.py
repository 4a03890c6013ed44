"""The sentence embeddings beside Hugging Face's transformers, and on the text files that people have."""

import sys

import pytest
import torch
from support import BUILD, MODELS, PRECISIONS, ROOT, compare_with_pytorch, output_of, refusal_of, run
from transformers import BertModel, PreTrainedTokenizerFast

MODEL = MODELS / "all-MiniLM-L6-v2"
WEIGHTS = MODEL / "model.safetensors"
PROGRAM = [BUILD / "examples/sentences/sentences", WEIGHTS]
TOKEN_IDS = [sys.executable, "-B", ROOT / "examples/sentences/token_ids.py", MODEL / "tokenizer.json"]
SAMPLES = (ROOT / "examples/sentences/sentences.txt").read_text().splitlines()
AWKWARD = ["Hi", "Crème brûlée, s'il vous plaît! 日本語 🙂", " ".join(SAMPLES * 2)]


@pytest.fixture(scope="module")
def original():
    """Gives the last hidden state and the embeddings, pooled as sentence-transformers pools them."""
    bert = BertModel.from_pretrained(MODEL, use_kernels=False).eval()

    def forward(ids):
        mask = ids != 0
        states = bert(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return states, torch.nn.functional.normalize(pooled)

    return forward


def tokenize(sentences):
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(MODEL / "tokenizer.json"), pad_token="[PAD]")
    return tokenizer(sentences, padding="longest", truncation=True, max_length=256, return_tensors="pt").input_ids


def printed_tables(sentences, precision):
    ids = output_of(*TOKEN_IDS, "-", input="\n".join(sentences).encode())
    printed = output_of(*PROGRAM, "--precision", precision, "/dev/stdin", input=ids).decode()
    return [[line.split() for line in table.splitlines()[1:]] for table in printed.split("\n\n")[1:]]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sentences", [SAMPLES + AWKWARD[:2], AWKWARD[2:]], ids=["padded batch", "one long"])
def test_network(original, sentences, precision):
    compare_with_pytorch("minilm", WEIGHTS, original, tokenize(sentences), precision)


@pytest.mark.parametrize("precision, tolerance", [("f32", 0.00051), ("bf16", 0.005)])
@torch.no_grad()
def test_printed_similarities(original, precision, tolerance):
    sentences = SAMPLES + AWKWARD
    embeddings = original(tokenize(sentences))[1]
    nearest, table = printed_tables(sentences, precision)
    found = torch.tensor([[float(word) for word in row[1:]] for row in table])
    assert (found - embeddings @ embeddings.T).abs().max() < tolerance
    assert [" ".join(row[3:]) for row in nearest] == sentences


def test_the_samples_pair_up():
    assert [int(row[1]) for row in printed_tables(SAMPLES, "bf16")[0]] == [2, 1, 4, 3, 6, 5]


def test_several_batches_keep_their_order():
    sentences = [f"{topic} " * count for topic in ["cats", "ships", "taxes", "pianos"] for count in (9, 1, 5, 3, 7)]
    (nearest,) = printed_tables(sentences + sentences, "f32")
    assert [int(row[1]) - 1 for row in nearest] == [(i + 20) % 40 for i in range(40)]


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffCafé au lait\r\nGreen tea\r\n".encode(),
        "Café au lait\r\nGreen tea\r\n".encode("utf-16"),
        "Café au lait\rGreen tea".encode(),
        "\n  Café\tau lait \n \n\nGreen\u00a0tea\n\n".encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "CR", "blank lines and tabs"],
)
def test_text_as_editors_save_it(data):
    plain = output_of(*TOKEN_IDS, "-", input="Café au lait\nGreen tea\n".encode())
    assert output_of(*TOKEN_IDS, "-", input=data) == plain


def test_a_long_sentence_is_cut_with_a_warning():
    result = run(*TOKEN_IDS, "-", input=b"short\n" + b"word " * 1000)
    assert b"Sentence 2 is cut" in result.stderr
    ids = [int(word) for word in result.stdout.splitlines()[1].split(b"\t")[0].split()]
    assert ids == tokenize(["word " * 1000])[0].tolist() and len(ids) == 256


def test_unknown_words_get_a_warning():
    (warning,) = run(*TOKEN_IDS, "-", input="Crème brûlée\nI 🙂 it\n".encode()).stderr.splitlines()
    assert b"Sentence 2 has words that the model cannot read" in warning


def test_bad_input_is_explained(tmp_path):
    assert "No such file" in refusal_of(*TOKEN_IDS, tmp_path / "absent.txt")
    assert "no sentences" in refusal_of(*TOKEN_IDS, "-", input=b" \n\n")
    assert "Line 2" in refusal_of(*TOKEN_IDS, "-", input="tea\ncafé\n".encode("cp1252"))
    assert "UTF-16" in refusal_of(*TOKEN_IDS, "-", input="tea\n".encode("utf-16-le"))
    assert "at least two" in refusal_of(*PROGRAM, "/dev/stdin", input=b"101 102\tone\n")
    assert "line 1" in refusal_of(*PROGRAM, "/dev/stdin", input=b"Not tokenized.\n")
    assert "30522" in refusal_of(*PROGRAM, "/dev/stdin", input=b"101 30522 102\tone\n101 102\ttwo\n")
    assert "513 tokens" in refusal_of(*PROGRAM, "/dev/stdin", input=b"101 " * 513 + b"\tone\n101 102\ttwo\n")
