"""Shares selected code among a machine's clusters: register classes that each have units of their own.

Selection works as if there were only the first. Most instructions have twins that do the same to the other
classes, some by way of a cross path. So giving each value a cluster settles every instruction, and leaves a
few copies where no twin reaches. Like Desoli's (1998), the partition is found before scheduling, by local
search on an estimate of the busiest resource.

| Module | Job |
|---|---|
| `twins` | the forms that an operation can take, and what each asks of the units |
| `partition` | the search for each value's cluster, one block at a time |
| `assign` | the rewritten code, with its copies |
"""

from backend.select.clusters.assign import assign_clusters

__all__ = ["assign_clusters"]
