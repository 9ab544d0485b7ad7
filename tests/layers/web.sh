# The npm package, the demo and the Rust example in browsers.

need_chromium() {
    [[ ${CHROMIUM:-} ]] || command -v chromium >/dev/null || apt_install chromium
}

# conda-forge's Firefox takes GTK, ALSA and X from the system.
need_firefox() {
    [[ -z ${FIREFOX:-} ]] || return 0
    local prefix=$tools/firefox
    export FIREFOX=$prefix/bin/FirefoxApp/firefox FIREFOX_LIBRARIES=$prefix/lib
    [[ -x $FIREFOX ]] ||
        conda_install "$prefix" firefox=157 nss nspr ||
        return
    if LD_LIBRARY_PATH=${FIREFOX%/*}:$FIREFOX_LIBRARIES ldd "${FIREFOX%/*}/libxul.so" | grep '=> not found'; then
        apt_install libgtk-3-0 libasound2 libx11-xcb1
    fi
}

build_package() {
    need_targets "${cross_targets[@]}" && command -v npm >/dev/null || exit $not_run
    export CARGO_TARGET_DIR=$PWD/target/cross
    local folder
    for folder in web tests/web; do
        # npm writes this file last. An earlier layer has usually installed all.
        [[ $folder/node_modules/.package-lock.json -nt $folder/package-lock.json ]] ||
            npm --prefix $folder ci --silent --no-audit
    done
    npm --prefix web run --silent build
}

# After build_package, which chooses the toolchain and installs wasm-bindgen.
build_rust_example() {
    cargo build --locked --quiet -p anygemm-wasm --target wasm32-unknown-unknown --profile abort
    local wasm=$CARGO_TARGET_DIR/wasm32-unknown-unknown/abort/anygemm_wasm.wasm
    # The stamp tells this build from one that was made by hand, of another profile.
    local bound=examples/wasm/pkg/anygemm_wasm_bg.wasm stamp=$CARGO_TARGET_DIR/example-bound
    [[ -f $bound && $stamp -nt $wasm && ! $bound -nt $stamp ]] && return
    "$CARGO_TARGET_DIR/tools/bin/wasm-bindgen" --target web --out-dir "${bound%/*}" "$wasm"
    touch "$stamp"
}

layer_typescript() {
    build_package
    web/node_modules/.bin/tsc --project web/demo
    tests/web/node_modules/.bin/oxlint --deny-warnings web tests/web tests/peers/web
}

# Most of their time is a software GPU's compiler, which has one thread.
side_by_side() {
    node --test --test-reporter=spec --test-concurrency=2 "$@"
}

layer_dawn() {
    { need_vulkan && need_new_vulkan && need_gguf; } || exit $not_run
    build_package
    side_by_side tests/web/{dawn,model}.test.js
}

layer_chromium() {
    { need_chromium && need_gguf; } || exit $not_run
    build_package
    npm --prefix web run --silent site
    build_rust_example
    side_by_side tests/web/{chat,demo,package,rust}.test.js
}

layer_llama() {
    { need_vulkan && need_new_vulkan && need_gguf && need_llama; } || exit $not_run
    build_package
    export LLAMA_SERVER=$llama/bin/llama-server SMOLLM2=$tools/smollm2-chat/Q4_K_M.gguf
    [[ -f $SMOLLM2 ]] ||
        PYTHONPATH=$PYTHONPATH:$tools/hub python3 tests/smollm2.py make "${SMOLLM2%/*}" "$llama/bin/llama-quantize" Q4_K_M
    node --test --test-reporter=spec tests/web/llama.test.js
}

layer_firefox() {
    { need_firefox && need_vulkan && need_new_vulkan; } || exit $not_run
    build_package
    build_rust_example
    side_by_side tests/web/{firefox,naga}.test.js
}
