"""How facts enter the prompt: the focus is quoted before the pair, and every fact marks its own tokens."""

from typing import NamedTuple

import torch
from torch.nn.functional import one_hot, pad

from ..epr.facts import Facts
from ..epr.tokens import HYPOTHESIS, PREMISE, compact

# What is known of a fact besides its words: three scores, which sides it has, and whether it is the focus.
TRAITS = 6
# A token bears its fact's traits, apart for each side, and says if it is quoted and if the user asked for the quote.
MARKS = 2 * TRAITS + 2


class FactPrompt(NamedTuple):
    ids: torch.Tensor  # (batch, tokens)
    mask: torch.Tensor  # (batch, tokens)
    marks: torch.Tensor  # (batch, tokens, MARKS)
    members: torch.Tensor  # (batch, facts, 2, tokens): each phrase's tokens within the pair
    traits: torch.Tensor  # (batch, facts, TRAITS)


def fact_members(facts: Facts, offsets: torch.Tensor) -> torch.Tensor:
    """Mark (batch, facts, 2, tokens) the tokens in each fact's premise phrase and hypothesis phrase."""
    side, start, end, _ = offsets[:, None, None].unbind(-1)
    wanted = torch.tensor([[PREMISE], [HYPOTHESIS]], device=offsets.device)
    return (side == wanted) & (end > facts.spans[..., :1]) & (start < facts.spans[..., 1:])


def fact_prompt(
    opening: torch.Tensor,
    ids: torch.Tensor,
    offsets: torch.Tensor,
    mask: torch.Tensor,
    facts: Facts,
    focus: torch.Tensor,
    asked: torch.Tensor,
    between: torch.Tensor,
    donors: tuple[torch.Tensor, bool] | None = None,
) -> FactPrompt:
    """Lay out `opening`, the two phrases of the fact `focus` with `between` between them, and the pair.

    `donors` has the `fact_rows` and `keep_marks` of a test of faithfulness. Another row's marks go by position.
    """
    rows, keep_marks = donors or (torch.arange(len(ids), device=ids.device), True)
    members, is_focus = fact_members(facts, offsets), one_hot(focus, facts.scores.shape[1])
    # A score's last bits vary with the batch, and must not reach the text.
    traits = torch.cat([(facts.scores * 128).round() / 128, facts.sides, is_focus[..., None]], -1).float()
    marks = torch.einsum("bksl,bkt->blst", members.to(traits.dtype), traits).flatten(2)
    flags = torch.stack([torch.ones_like(asked), asked], -1)[:, None].expand(-1, ids.shape[1], -1)
    quote = ids[rows], torch.cat([marks, flags], -1)[rows]
    premise, hypothesis = members[rows, focus[rows]].unbind(1)

    def unmarked(tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tokens, marks.new_zeros(*tokens.shape, MARKS), torch.ones_like(tokens, dtype=torch.bool)

    pair = ids, pad(marks if keep_marks else marks[rows], (0, 2)), mask.bool()
    parts = unmarked(opening), (*quote, premise), unmarked(between), (*quote, hypothesis), pair
    all_ids, all_marks, keep = (torch.cat(column, 1) for column in zip(*parts, strict=True))
    positions, mask = compact(keep)
    return FactPrompt(
        all_ids.gather(1, positions),
        mask.long(),
        all_marks.take_along_dim(positions[..., None], 1),
        pad(members, (keep.shape[1] - ids.shape[1], 0)).take_along_dim(positions[:, None, None], -1),
        traits,
    )
