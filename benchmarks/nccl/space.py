# Old names, until their importers have switched.
# isort: off
from algorithms.nccl import SEARCHED_COLLECTIVES as SEARCHED_COLLECTIVES
from algorithms.nccl import candidates as candidates
from algorithms.nccl import suits as suits
