"""Kernels that read or add rows at computed indices. Each index is checked before it is used."""

from typing import NamedTuple

from arraynet.compiler.cpu.calls import FAULT, OUT_OF_RANGE, Call, Caller, Context, Locate, Tile
from arraynet.compiler.cpu.ir import KINDS, Function
from arraynet.compiler.cpu.layout import ITEMSIZES, LINE, STORED, column_offset
from arraynet.compiler.cpu.target import Target
from arraynet.compiler.passes import Pass


class IndexKernel(NamedTuple):
    dtype: str
    index_dtype: str
    scatters: bool

    def emit(self, f: Function, target: Target) -> None:
        top, bottom, left, right, source, source_panel, source_rows = f.arguments(7)
        indices, index_table, out, out_panel, fault = f.arguments(5)
        kind, lanes = KINDS[STORED[self.dtype]], LINE // ITEMSIZES[self.dtype]
        count = bottom if self.scatters else source_rows
        span = (top, source_rows) if self.scatters else (top, bottom)
        with f.count(left, right, lanes) as columns:
            values = source + column_offset(columns.index, source_panel, self.dtype)
            results = out + column_offset(columns.index, out_panel, self.dtype)
            if self.scatters:
                with f.count(top, bottom) as rows:
                    (results + rows.index * LINE).store(f.constant(0, kind, lanes))
            with f.count(*span) as rows:
                index = (indices + index_table.word(rows.index)).load(KINDS[self.index_dtype])
                index = index.convert("sext", "i64")
                index = index.unless(index < 0, index + count)
                with f.when(index.compare("uge", count)):
                    fault.store(f.constant(OUT_OF_RANGE))
                here, there = rows.index * LINE, index.intrinsic("umin", count - 1) * LINE
                if self.scatters:
                    total = (results + there).load(kind, lanes) + (values + here).load(kind, lanes)
                    (results + there).store(total)
                else:
                    (results + here).store((values + there).load(kind, lanes))


def index_calls(each: Pass, context: Context) -> Caller:
    (values, indices), (result,) = each.reads, each.results
    kernel = IndexKernel(result.dtype, indices.source.dtype, each.kind == "scatter")
    source = context.layout(values.source).panel_bytes, values.shape[0]
    table = context.offsets(indices.source, indices.rows + indices.columns)
    panel_bytes = context.layout(result).panel_bytes

    def calls(tile: Tile, locate: Locate) -> list[Call]:
        reads = locate(values.source), *source, locate(indices.source), table
        return [(kernel, (*tile, *reads, locate(result), panel_bytes, FAULT))]

    return calls
