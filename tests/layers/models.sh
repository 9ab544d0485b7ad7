# Whole models, and files that the quantisers' own packages write.

need_ruff() {
    [[ -x $tools/ruff/bin/ruff ]] || python3 -m pip install --quiet --target "$tools/ruff" ruff==0.17.8
}

need_mypy() {
    [[ -d $tools/mypy/mypy ]] || python3 -m pip install --quiet --target "$tools/mypy" mypy==2.5.0
}

# llama.cpp's quantiser, and the client of Hugging Face.
need_llama() {
    llama=${ANYGEMM_LLAMA_DIR:-$tools/llama}
    [[ -x $llama/bin/llama-quantize ]] ||
        conda_install "$llama" 'llama.cpp=*=cpu*' || return
    [[ -d $tools/hub ]] || python3 -m pip install --quiet --target "$tools/hub" huggingface_hub
}

# Their own dependencies would bring CUDA. AutoGPTQ has no wheel for a later Python, and none is needed of its binaries.
need_quantisers() {
    need_transformers || return
    export PYTHONPATH=$tools/quantisers
    [[ -d $PYTHONPATH/auto_gptq ]] && return
    local install=(python3 -m pip install --quiet --target "$PYTHONPATH")
    "${install[@]}" pydantic loguru psutil omegaconf nvidia-ml-py 'pulp<4' scipy &&
        "${install[@]}" --no-deps compressed-tensors==0.21.0 bitsandbytes==0.51.0 nvidia-modelopt==0.49.0 \
            autoawq==0.2.7.post3 accelerate gptqmodel==7.7.0 pypcre logbar threadpoolctl device-smi tokenicer defuser &&
        "${install[@]}" --no-deps --python-version 3.11 --only-binary :all: auto-gptq==0.7.1
}

layer_ruff() {
    { need_ruff && need_mypy && need_gguf; } || exit $not_run
    "$tools/ruff/bin/ruff" check --no-cache --line-length 120 tests/peers/openblas.py tests/against_quantisers.py tests/smollm2.py \
        tests/activations.py tests/web/chat
    PYTHONPATH=$PYTHONPATH:$tools/mypy python3 -m mypy --strict --cache-dir target/mypy tests/web/chat
}

layer_quantisers() {
    build
    { need_vulkan && need_quantisers; } || exit $not_run
    python3 tests/against_quantisers.py "$built/anygemm" cpu wgpu
}

layer_smollm2() {
    build
    { need_vulkan && need_gguf; } || exit $not_run
    local folder=$tools/smollm2
    if [[ ! -f $folder/IQ3_XXS.gguf ]]; then
        need_llama || exit $not_run
        PYTHONPATH=$PYTHONPATH:$tools/hub python3 tests/smollm2.py make "$folder" "$llama/bin/llama-quantize"
    fi
    python3 tests/smollm2.py check "$folder" "$built/anygemm" cpu
    python3 tests/smollm2.py check "$folder" "$built/anygemm" wgpu --one-of-each
}

# On the model of an RTX 4090, which has every conversion.
layer_activations() {
    build
    { need_transformers && need_cuda_model --interpreter; } || exit $not_run
    export PYTHONPATH=$tools/gguf CUDA_MODEL_RUN=1 CUDA_MODEL_CARD=4090
    [[ -d $PYTHONPATH/gguf ]] || python3 -m pip install --quiet --no-deps --target "$PYTHONPATH" gguf==0.19.0
    python3 tests/activations.py "$built/anygemm" cuda sm_89
}
