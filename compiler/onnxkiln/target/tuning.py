"""The numbers that choose between schedules. None of them changes what is computed."""

from __future__ import annotations

from onnxkiln.basics.records import record

KIB = 1024


@record
class Tuning:
    l2_bytes: int  # of one core, in the smallest common CPU of the level

    # Threads. Handing out a task takes about as long as this many multiply-adds.
    task_products: int = 65_536
    elements_for_an_index: int = 64  # that a scatter's task moves, for reading one to count little
    element_cost: int = 16  # the multiply-adds that a tile does while one element is mapped
    # Below this many multiply-adds a kernel takes a microsecond, so wider vectors gain nothing.
    least_versioned_work: int = 32_768

    # Vectors. Reading or writing one lane alone, where a whole vector costs 1.
    lane_read_cost: float = 0.5
    lane_write_cost: float = 1.0
    fold_cost: float = 2.0  # combining the lanes, once for each row
    unrolled_taps: int = 9  # a 3x3 window; more would not fit the registers
    long_row_vectors: int = 16  # in a row that takes several vectors in a step
    least_widened_map: int = 4096  # elements, for several vectors in a step to repay their code
    most_transposed_maps: int = 8  # a transposing block repeats the loop body once for each lane

    # Register tiles.
    most_tile_rows: int = 8  # each takes a general register for its address
    narrow_tile_vectors: int = 2  # the widest tile, where there are fewer than 32 registers
    # The time for each vector of a tile 1, 2, 3 or 4 vectors wide: narrow ones wait for loads.
    tile_slowdown: tuple[float, ...] = (1.5, 1.04, 1.02, 1.0)
    span_bytes: int = 16 * KIB  # of the panels that one call reads: half of the first cache
    # With no more panels, a kernel has tiles of its own. That takes longer to compile.
    inlined_panel_bytes: int = 32 * KIB
    # With so few rows, packing the other side at run time would cost more than the product.
    few_rows: int = 8
    few_integer_rows: int = 2

    # The groups that a row which skips zeros may take at once. None where that was never timed.
    skipping_spans: tuple[int, ...] = ()
    least_skipping_rows: int = 12  # fewer wait for the weights

    # Cache blocks, in tiles.
    resident_tiles: int = 4  # if all panels stay in cache; small blocks then balance threads
    least_streaming_tiles: int = 8  # it takes so many to hide the fetching of the next panel
    most_streaming_tiles: int = 48
    most_preparing_tiles: int = 96  # where each block must first prepare the panels
    skipping_tiles: int = 24  # that share each filling of the first cache
    chain_rows: int = 24  # few enough for a chain's rows to stay in the first cache
    chained_bytes: int = 614 * KIB  # of weights, all of which a chain reads for each few rows

    # Winograd, in multiply-adds: transforming one element, and fetching one weight from memory.
    transform_cost: int = 6
    weight_cost: int = 8
    winograd_share: float = 0.8  # of the direct cost; a smaller gain is within the model's error
    least_winograd_channels: int = 16  # a vector of sums, in which the guard looks for contrast

    # Rounding to integers, in multiply-adds.
    rounding_cost: int = 4  # for an element of the left side
    row_block_cost: int = 500  # for the scale of a row's block
    rescaling_cost: int = 6  # for a sum, in each block
    column_rounding_cost: int = 24  # for an element of a right side that is no weight, in 16 bits

    @property
    def pass_bytes(self) -> int:
        """What one pass of a tile reads of the panels. The rows and the next pass need room too."""
        return self.l2_bytes // 8

    @property
    def resident_panel_bytes(self) -> int:
        """Panels up to this size stay in cache while the rows stream past."""
        return self.l2_bytes // 4

    @property
    def block_bytes(self) -> int:
        """Rows up to this size stay in cache while the panels stream past."""
        return self.l2_bytes // 2
