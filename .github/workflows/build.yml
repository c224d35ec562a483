name: build

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.10" }
          - { os: ubuntu-24.04-arm, python: "3.13" }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install --yes libpng-dev
      - run: scripts/test.sh

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
      - run: brew install libpng
      - run: scripts/test.sh tests/platforms tests/cpp/networks/test_references.py

  windows:
    runs-on: windows-2025
    steps:
      - uses: actions/checkout@v5
      - uses: msys2/setup-msys2@v2
        id: msys2
        with:
          msystem: ucrt64
          pacboy: gcc:p ninja:p libpng:p
      - run: Add-Content $env:GITHUB_PATH "${{ steps.msys2.outputs.msys2-location }}/ucrt64/bin"
      - name: Build the wheel, adm-run and the tests
        env: { CMAKE_GENERATOR: Ninja, CC: gcc, CXX: g++ }
        run: >
          py -m pip wheel --no-deps --wheel-dir dist -C build-dir=build
          -C cmake.define.ADM_BUILD_RUNNER=ON -C cmake.define.ADM_BUILD_TESTS=ON .
      - run: ctest --test-dir build --output-on-failure
      - run: py -m pip install "$(Get-Item dist/*.whl)[test]"
      - run: py -m pytest tests/platforms
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-windows
          path: dist/*.whl

  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: pipx run cibuildwheel --output-dir dist
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
