"""Ranking by meaning, with a sentence-embedding model in ONNX form. Every function here blocks."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tiebeam.extension import DefinitionError
from tiebeam.extensions.search.lexical import UNIT

# ONNX Runtime reports to its maker unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy
import onnxruntime
import tokenizers
from numpy.typing import NDArray

Vector = NDArray[numpy.float32]
_NETWORKS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MOST_TOKENS = 256
_WEIGHT_OF_WORDS = 3.5
"""One rare word in common counts for about two standard deviations of meaning, and each further one for less."""


class Model:
    def __init__(self, name: str) -> None:
        """From a folder, or else from the Hugging Face hub."""
        self._name = name
        network = next(filter(None, map(self._file, _NETWORKS)), None)
        vocabulary = network and self._file("tokenizer.json")
        if not (network and vocabulary):
            raise DefinitionError(
                f"search_model: Cannot get onnx/model.onnx and tokenizer.json from {name!r}. Name a folder or a "
                "hub model that has them, such as Xenova/all-MiniLM-L6-v2."
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Indexing must leave the other cores to calls.
        options.log_severity_level = 3
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokenizer = tokenizers.Tokenizer.from_file(vocabulary).compile()
        self._pools_first = bool(self._settings("1_Pooling/config.json").get("pooling_mode_cls_token"))
        self._prompts = self._settings("config_sentence_transformers.json").get("prompts") or {}

    def _file(self, name: str) -> str | None:
        if (folder := Path(self._name).expanduser()).is_dir():
            return str(folder / name) if (folder / name).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return hf_hub_download(self._name, name)
        except errors.EntryNotFoundError:
            return None

    def _settings(self, name: str) -> Any:
        return json.loads(Path(path).read_bytes()) if (path := self._file(name)) else {}

    def embed_tool(self, summary: str) -> Vector:
        return self._embed((self._prompts.get("document") or self._prompts.get("passage") or "") + summary)

    def embed_query(self, query: str) -> Vector:
        return self._embed((self._prompts.get("query") or "") + query)

    def index(self, vectors: Sequence[Vector]) -> "MeaningIndex":
        return MeaningIndex(self, vectors)

    def _embed(self, text: str) -> Vector:
        """One text at a time. A batch is no faster on one thread, and would sway a quantised model's output."""
        encoding = self._tokenizer.encode(text, padding=None, truncation=tokenizers.Truncation(_MOST_TOKENS))
        offered = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
            "position_ids": range(len(encoding)),
        }
        feed = {name: numpy.array([offered[name]], numpy.int64) for name in self._inputs}
        output = self._session.run(None, feed)[0][0]
        pooled = output if output.ndim == 1 else output[0] if self._pools_first else output.mean(axis=0)
        vector: Vector = (pooled / (numpy.linalg.norm(pooled) or 1)).astype(numpy.float32)
        return vector


class MeaningIndex:
    def __init__(self, model: Model, vectors: Sequence[Vector]) -> None:
        self._model, self._vectors = model, numpy.stack(vectors)

    def rank(self, query: str, word_scores: Sequence[int]) -> list[int]:
        """Every position, the best first, by meaning and words together."""
        similarity = self._vectors @ self._model.embed_query(query)
        by_meaning = (similarity - similarity.mean()) / (similarity.std() or 1)
        scores = by_meaning + _WEIGHT_OF_WORDS * numpy.log1p(numpy.array(word_scores) / UNIT)
        order: list[int] = numpy.argsort(-scores, kind="stable").tolist()
        return order
