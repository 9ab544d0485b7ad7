# What is published: the packages, and what the last release promised.

# Points cudarc at NVIDIA's libraries for linking.
need_cuda_stubs() {
    export CUDA_PATH=$tools/cuda-stubs
    [[ -d $CUDA_PATH/lib/stubs ]] || conda_install "$CUDA_PATH" \
        cuda-driver-dev=13.0 cuda-nvrtc-dev=13.0
}

layer_packages() {
    need_cuda_stubs || exit $not_run
    tests/packages contents linking
}

layer_install() {
    tests/packages crates git
}

need_semver_checks() {
    PATH=$tools/semver/bin:$PATH
    # Its manifest optimises the dependencies even with --debug, which takes five times as long.
    [[ -x $tools/semver/bin/cargo-semver-checks ]] ||
        cargo install --quiet cargo-semver-checks --version 0.51.0 --locked --debug --root "$tools/semver" \
            --config 'profile.dev.package."*".opt-level=0' --config profile.dev.debug=false \
            --config profile.dev.incremental=false
}

# Puts rustdoc's JSON of anygemm and anygemm-core in a folder: describe_api WORKSPACE FOLDER
# The module of `wgpu-30` is left out: it has the source of `wgpu`'s.
describe_api() {
    local target=${CARGO_TARGET_DIR:-$PWD/target}
    # Cargo skips rustdoc while it finds the pages of an earlier run.
    rm -f "$target"/doc/anygemm{,_core}{.json,/index.html}
    RUSTDOC=$PWD/tests/release/rustdoc cargo doc --quiet --manifest-path "$1/Cargo.toml" --target-dir "$target" \
        --no-deps --lib -p anygemm -p anygemm-core --features anygemm/cuda,anygemm/hip,anygemm/ndarray
    mkdir -p "$2"
    mv "$target"/doc/anygemm{,_core}.json "$2"
}

# semver_check OLD.json NEW.json
semver_check() {
    cargo semver-checks --release-type minor --baseline-rustdoc "$1" --current-rustdoc "$2"
}

# A program, a script or a tuning file that was made for the last release still works.
layer_release() {
    { need_vulkan && need_semver_checks; } || exit $not_run
    local folder=$tools/release crate said
    rm -rf "$folder"
    mkdir -p "$folder/source"
    tar -xf tests/release/source.tar.xz -C "$folder/source"
    # Only the library was kept: its dependencies become members by themselves.
    sed -i '/^members\|^default-members/d; /^\[\[example\]\]/,/^$/d' "$folder/source/Cargo.toml"
    # Under its own version, cargo would take its crates for ours in the shared target folder.
    sed -i -E '/^version =|path = /s/(version = "=?)[0-9.]+/\10.0.0/' "$folder/source/Cargo.toml"
    describe_api "$folder/source" "$folder/old"
    describe_api . "$folder/new"
    for crate in anygemm anygemm_core; do
        semver_check "$folder"/{old,new}/$crate.json
    done
    # The guard must notice a method that has lost its name.
    sed 's/"name":"with_tf32"/"name":"renamed"/' "$folder/new/anygemm_core.json" >"$folder/broken.json"
    said=$(semver_check "$folder/old/anygemm_core.json" "$folder/broken.json" 2>&1) && exit 1
    grep 'Problem::with_tf32' <<<"$said"

    # Given JSON, the tool sees no features.
    cargo tree --quiet --locked --depth 0 --format '{f}' -p anygemm | grep -E 'cpu,.*wgpu'
    cargo tree --quiet --locked --depth 0 -p anygemm --features cpu,cuda,hip,ndarray,wgpu,wgpu-30
    cargo tree --quiet --locked --depth 0 -p anygemm-cli --features cpu,cuda,hip,wgpu
    cargo test --quiet "${native[@]}" --test reexports --test released -- --include-ignored
}
