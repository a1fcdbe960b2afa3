"""The vectoriser for packed and vector registers, steered by nothing but the meanings in the ISA file.

The tuner marks a loop with a number of lanes, and `vectorise` rewrites it after every other pass of the
middle end. The method is tree covering, with one twist from VeGen (Chen and others, 2021): an instruction is
an expression that all its lanes compute, and apart from that a map of which lanes it reads. So a widening
product may leave even and odd lanes in two registers, and nothing moves them back unless a store needs it.

| Module | Job |
|---|---|
| `patterns`, `roles` | what the packed instructions compute, and which of them splat, rotate or mask |
| `layouts` | where the lanes of a value lie, and where an instruction takes them |
| `spellings`, `matching` | the ways to write one lane's operation, and the instructions that fit them |
| `steps` | the graph of candidate instructions, with what each costs |
| `region`, `windows` | the streams of memory that a body walks, and safe access at their ends |
| `loads`, `repacking`, `uniform`, `stores` | how values enter and leave the lanes |
| `labelling`, `covering` | the cheapest way to have each value in each layout; the choice for a whole body |
| `emission`, `horizontal`, `vectoriser` | the new IR: its loops, tails and sums across lanes |
| `choices` | the widths that are worth the tuner's time |
"""

from backend.lanes.choices import LaneChoice, explain_scalar_loop, lane_choices
from backend.lanes.patterns import lane_tables
from backend.lanes.vectoriser import Vectorised, vectorise

__all__ = ["LaneChoice", "Vectorised", "explain_scalar_loop", "lane_choices", "lane_tables", "vectorise"]
