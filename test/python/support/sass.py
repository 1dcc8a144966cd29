"""The machine code of our kernels, from NVRTC and the disassembler that Triton brings."""

import ctypes
import importlib.util
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from torch_mydev import _C

ROOT = Path(__file__).parents[3]


def compile_to_cubin(prelude, instantiation, architecture):
    """On the simulator the engine keeps only the PTX."""
    nvrtc = ctypes.CDLL(next(path for role, path, _ in _C.opened_libraries() if role == "NVRTC"))
    source = f"{prelude}namespace mydev::device {{ consteval auto chosen() {{ return &{instantiation}; }} }}"
    options = [f"-arch=sm_{architecture}", "-std=c++20", "-default-device", "-minimal", "--no-cache", f"-I{ROOT}"]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    nvrtc.nvrtcAddNameExpression(program, b"mydev::device::chosen()")
    failed = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    wanted = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{wanted}Size")(program, ctypes.byref(size))
    output = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{wanted}")(program, output)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, output.value.decode()
    return output.raw


class Sass:
    def __init__(self, prelude, instantiation, architecture):
        tools = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"
        with tempfile.NamedTemporaryFile() as cubin:
            Path(cubin.name).write_bytes(compile_to_cubin(prelude, instantiation, architecture))
            self.text = subprocess.check_output([tools / "nvdisasm", "-c", cubin.name], text=True)
        self.instructions, self._labels = [], {}
        for label, instruction in re.findall(r"^(\.L_\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?) *;", self.text, re.MULTILINE):
            if label:
                self._labels[label] = len(self.instructions)
            else:
                self.instructions.append(instruction)
        self.opcodes = [re.match(r"(?:@\S+ )?(\w+)", instruction)[1] for instruction in self.instructions]

    def _successors(self, at):
        instruction, opcode = self.instructions[at], self.opcodes[at]
        jumps = [self._labels[re.search(r"\.L_\w+", instruction)[0]]] if opcode == "BRA" else []
        is_conditional = re.search(r"^@|P\d,|\.DIV|\.CONV", instruction)
        return jumps + [at + 1] * bool(opcode not in ("BRA", "EXIT", "RET") or is_conditional)

    def _path(self, first, last, through):
        """The opcodes on the shortest of the ways forward that have the most of those in `through`."""
        best = {first: (0, 0, None)}
        for at in range(first, last):
            for after in self._successors(at) if at in best else ():
                offer = (best[at][0] - (self.opcodes[at] in through), best[at][1] + 1, at)
                if after > at:
                    best[after] = min(best.get(after, offer), offer)
        places = [last] if last in best else []
        while places and places[-1] != first:
            places.append(best[places[-1]][2])
        return Counter(self.opcodes[at] for at in places)

    def loop_turn(self, *through):
        """One turn of the loop that has the most of these opcodes. It takes no branch that it need not."""
        jumps = [(to, at) for at in range(len(self.opcodes)) for to in self._successors(at) if to < at]
        turns = [self._path(*jump, through) for jump in jumps]
        return max(turns, key=lambda turn: (*(turn[opcode] for opcode in through), -turn.total()))
