name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-latest, windows-2022]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist ${{ matrix.os == 'ubuntu-24.04' && '--sdist' || '' }}
          manylinux: "2_28"
      - name: Train on the wheel
        shell: bash
        run: |
          pip install dist/*.whl
          pip install --no-deps mlxtend
          DEV=CPU python examples/mnist.py
      # The macOS runner has a virtual Metal GPU, and the Windows one has WARP, a software DirectX 12 adapter.
      - name: Install a software Vulkan adapter
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes mesa-vulkan-drivers
      - name: Check Metal, DirectX or Vulkan
        run: python -m rgtensor check WEBGPU
      - name: Run the GPU tests
        shell: bash
        env:
          OPENBLAS_NUM_THREADS: "1"
        run: |
          pip install pytest pytest-xdist
          pytest -n2 -k "webgpu and not test_on_" tests/operations/test_dtypes.py tests/operations/test_rounding.py \
            tests/operations/test_singular_points.py tests/webgpu/test_kernels.py tests/webgpu/test_own_shaders.py
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: wheel-${{ matrix.os }}
          path: dist
