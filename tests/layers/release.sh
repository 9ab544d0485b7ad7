# What is published: the packages, and what the last release promised.

# Points cudarc at NVIDIA's libraries for linking.
need_cuda_stubs() {
    export CUDA_PATH=$tools/cuda-stubs
    [[ -d $CUDA_PATH/lib/stubs ]] || micromamba create --quiet --yes --prefix "$CUDA_PATH" \
        --channel conda-forge cuda-driver-dev=13.0 cuda-nvrtc-dev=13.0
}

layer_packages() {
    need_cuda_stubs || exit $not_run
    tests/packages contents linking
}

layer_install() {
    tests/packages crates git
}
