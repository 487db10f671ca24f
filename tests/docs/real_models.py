"""The pages that download a model. `make test-programs` runs this, where PyTorch is installed."""

from support.walkthrough import Reader, blocks_of


def test_the_readme_and_then_going_faster(tmp_path):
    reader = Reader(tmp_path)
    reader.follow(blocks_of("README.md"))
    reader.follow(blocks_of("docs/guides/faster.md"))


def test_from_pytorch_to_a_library_and_to_the_line_of_an_error(tmp_path):
    reader = Reader(tmp_path)
    reader.follow(blocks_of("docs/guides/pytorch.md"))
    reader.follow(blocks_of("docs/guides/shape-errors.md")[-1:])
