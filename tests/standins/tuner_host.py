"""Load a tuner plugin and call it as NCCL does, through any version of its interface."""

import ctypes
from ctypes import CFUNCTYPE, byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_ulong, c_void_p

COLLECTIVES = ("broadcast", "reduce", "allgather", "reducescatter", "allreduce")
ALGORITHMS = ("tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat")
PAIRS = [(a, p) for a in ALGORITHMS for p in ("ll", "ll128", "simple")]
# The real one is variadic. The plugin's messages hold at most one number.
Logger = CFUNCTYPE(None, c_int, c_ulong, c_char_p, c_int, c_char_p, c_int)


class Communicator:
    def __init__(self, plugin, nodes, ranks, version=6):
        self.version, self.said, self.context = version, [], c_void_p()
        self.log = Logger(self.hear)
        self.functions = (c_void_p * 5).in_dll(ctypes.CDLL(plugin), f"ncclTunerPlugin_v{version}")
        layout = c_size_t(ranks), c_size_t(nodes), self.log
        if version < 5:
            self.call(1, *layout, byref(self.context))
        else:
            self.call(1, byref(self.context), c_uint64(7), *layout, None, None)

    def hear(self, level, topics, file, line, text, number):
        self.said.append(text.decode().replace("%d", str(number)))

    def call(self, slot, *arguments):
        assert CFUNCTYPE(c_int)(self.functions[slot])(*arguments) == 0

    def ask(self, collective, size, costs, pipelined=1, is_registered=False):
        """Return the costs of the usable pairs as the plugin leaves them, and its channels."""
        table, channels = (c_float * len(PAIRS))(*(costs.get(p, -1) for p in PAIRS)), c_int(0)
        call = COLLECTIVES.index(collective), c_size_t(size), pipelined, table, len(ALGORITHMS), 3
        registered = [int(is_registered)] if self.version > 3 else []
        self.call(2, self.context, *call, *registered, byref(channels))
        usable = {pair: cost for pair, cost in zip(PAIRS, table, strict=True) if cost >= 0}
        return usable, channels.value

    def chunk_bytes(self, own):
        chunk = c_size_t(own)
        self.call(4, self.context, 4, c_size_t(8), 1, 2, 1, byref(chunk))
        return chunk.value

    def close(self):
        self.call(3, self.context)
