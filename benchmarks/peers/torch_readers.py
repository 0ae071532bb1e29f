"""BiDAF and FastQA in plain PyTorch, equation by equation from their papers.

They take our weights, so they check what we compute as well as how fast.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_IMPOSSIBLE = -1e30


class _Reader(nn.Module):
    def __init__(self, weights: Mapping[str, np.ndarray], dropout_rate: float) -> None:
        super().__init__()
        self.dropout_rate = dropout_rate
        ours = {name: torch.tensor(np.array(array)) for name, array in weights.items()}
        self.lstms = nn.ModuleDict()
        for name in [x.removesuffix("-recurrent") for x in ours if x.endswith("-recurrent")]:
            parts = ("Dense_0-kernel", "Dense_0-bias", "recurrent")
            self.lstms[name] = _BiLSTM(*(ours.pop(f"{name}-{part}") for part in parts))
        self.weights = nn.ParameterDict(ours)

    def dense(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(
            x, self.weights[f"{name}-kernel"].T, self.weights.get(f"{name}-bias")
        )

    def drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.dropout_rate)

    def embed(self, text: Any) -> Tensor:
        words = functional.embedding(text.words, self.weights["Embedding_0-Embed_0-embedding"])
        letters = functional.embedding(
            text.spellings.flatten(0, 1).int(), self.weights["Embedding_0-Embed_1-embedding"]
        )
        kernel = self.weights["Embedding_0-Dense_0-kernel"].unflatten(0, (-1, letters.shape[-1]))
        filtered = functional.conv1d(
            letters.mT, kernel.permute(2, 1, 0), self.weights["Embedding_0-Dense_0-bias"]
        )
        spelt = filtered.max(-1).values.relu().unflatten(0, words.shape[:2])
        return torch.cat([words, spelt], -1)

    def highway(self, x: Tensor) -> Tensor:
        layer = 0
        while f"Highway_0-Dense_{layer}-kernel" in self.weights:
            gate, changed = self.dense(f"Highway_0-Dense_{layer}", x).chunk(2, -1)
            x, layer = gate.sigmoid() * changed.relu() + (1 - gate.sigmoid()) * x, layer + 1
        return x


class _BiLSTM(nn.Module):
    """Two of PyTorch's fused LSTMs. On a CPU, a packed sequence would lose that kernel."""

    def __init__(self, kernel: Tensor, bias: Tensor, recurrent: Tensor) -> None:
        super().__init__()
        size = recurrent.shape[1]
        self.sides = nn.ModuleList(nn.LSTM(len(kernel), size, batch_first=True) for _ in range(2))
        forget_bias = torch.tensor([0.0, 1, 0, 0]).repeat_interleave(size)
        for side, *own in zip(
            self.sides, kernel.T.chunk(2), recurrent.mT, bias.chunk(2), strict=True
        ):
            side.load_state_dict(dict(zip(side.state_dict(), [*own, forget_bias], strict=True)))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        rows = torch.arange(len(x))[:, None]
        reverse = (mask.sum(1, keepdim=True) - 1 - torch.arange(x.shape[1])) % x.shape[1]
        backward = self.sides[1](x[rows, reverse])[0][rows, reverse]
        return torch.cat([self.sides[0](x)[0], backward], -1)


class BiDAF(_Reader):
    def forward(self, inputs: Any, starts: Tensor, ends: Tensor) -> Tensor:
        mask = inputs.context.mask
        u, h = (
            self.lstms["contextual"](self.drop(self.highway(self.embed(text))), text.mask)
            for text in (inputs.question, inputs.context)
        )
        s = self.dense("context", h) + self.dense("question", u).mT
        s = _masked(s + (h * self.weights["product"]) @ u.mT, inputs.question.mask[:, None])
        u_tilde = s.softmax(-1) @ u
        h_tilde = _masked(s.max(-1).values, mask).softmax(-1)[:, None] @ h
        m = g = torch.cat([h, u_tilde, h * u_tilde, h * h_tilde], -1)
        for name in ("modelling_0", "modelling_1"):
            m = self.lstms[name](self.drop(m), mask)
        m2 = self.lstms["ending"](self.drop(m), mask)

        def loss(name: str, x: Tensor, gold: Tensor) -> Tensor:
            logits = _masked(self.dense(name, self.drop(torch.cat([g, x], -1)))[..., 0], mask)
            if (bias := self.weights.get("no_answer_bias")) is not None:
                logits = torch.cat([bias.expand(len(logits), 1), logits], -1)
            return functional.cross_entropy(logits, gold)

        return loss("start", m, starts) + loss("end", m2, ends)


class FastQA(_Reader):
    def forward(self, inputs: Any, starts: Tensor, ends: Tensor) -> Tensor:
        asked, mask = inputs.question.mask, inputs.context.mask
        q, x = (
            self.highway(self.dense("Dense_0", self.embed(text)))
            for text in (inputs.question, inputs.context)
        )
        kept = self.drop(torch.ones_like(x[:, :1]))
        q, x = kept * q, kept * x
        shares = _masked((q * self.weights["likeness"]) @ x.mT, mask[:, None]).softmax(-1)
        in_question = torch.stack([inputs.in_question, (shares * asked[..., None]).sum(1)], -1)
        encode = self.lstms["BiLSTM_0"]
        z = self.dense("Dense_1", encode(functional.pad(q, (0, 2), value=1), asked)).tanh()
        h = self.dense("Dense_2", encode(torch.cat([x, in_question], -1), mask)).tanh()
        z_tilde = _masked(self.dense("summary", z).mT, asked[:, None]).softmax(-1) @ z
        h_s = h[torch.arange(len(h)), starts, None]

        def loss(name: str, parts: list[Tensor], gold: Tensor) -> Tensor:
            hidden = sum(self.dense(f"{name}_{n}", part) for n, part in enumerate(parts))
            logits = self.dense(name, torch.relu(hidden))[..., 0]
            return functional.cross_entropy(_masked(logits, mask), gold)

        shared = [h, z_tilde, h * z_tilde]
        return loss("start", shared, starts) + loss("end", [*shared, h_s, h * h_s], ends)


def _masked(logits: Tensor, mask: Tensor) -> Tensor:
    return logits.masked_fill(~mask, _IMPOSSIBLE)
