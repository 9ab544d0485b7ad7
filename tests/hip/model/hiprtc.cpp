// The stand-in for hiprtc. It compiles a kernel for the host, and its "code" is the library's path.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "model.h"

namespace {

constexpr int SUCCESS = 0, INVALID_OPTION = 5, COMPILATION_FAILED = 6;

struct Program {
    std::string source, entry, log, library;
};

// Kernels of several targets often differ only in their comments, and then share a library.
std::string without_comment_lines(const std::string& source) {
    std::istringstream lines(source);
    std::string code;
    for (std::string line; std::getline(lines, line);)
        if (!line.starts_with("//")) code += line + '\n';
    return code;
}

int copy_out(const std::string& text, char* to) {
    std::copy_n(text.c_str(), text.size() + 1, to);
    return SUCCESS;
}

}  // namespace

extern "C" {

int hiprtcCreateProgram(Program** program, const char* source, const char* name, int, const char**, const char**) {
    *program = new Program{source, name};
    return SUCCESS;
}

int hiprtcCompileProgram(Program* program, int count, const char** options) {
    if (std::find(options, options + count, "--offload-arch=" + model::arch()) == options + count) return INVALID_OPTION;
    std::string edit = model::setting("HIP_MODEL_EDIT", "");
    size_t hash = std::hash<std::string>()(edit + without_comment_lines(program->source));
    std::string stem = MODEL_BUILD "/kernels/" + program->entry + "-" + std::to_string(hash);
    program->library = stem + ".so";
    if (std::filesystem::exists(program->library)) return SUCCESS;

    // Others may be compiling the same kernel, so it gets its name only when it is whole.
    static std::atomic<int> attempts;
    std::string own = stem + "-" + std::to_string(getpid()) + "-" + std::to_string(attempts++);
    std::ofstream(own + ".hip") << program->source;
    std::string command = "'" MODEL_SOURCE "/compile' '" MODEL_BUILD "' '" + own + "' " + program->entry;
    if (std::system((command + " 2>'" + own + ".log'").c_str())) {
        std::getline(std::ifstream(own + ".log"), program->log, '\0');
        return COMPILATION_FAILED;
    }
    std::filesystem::remove(own + ".log");
    std::filesystem::rename(own + ".hip", stem + ".hip");
    std::filesystem::rename(own + ".so", program->library);
    return SUCCESS;
}

int hiprtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, SUCCESS; }
int hiprtcGetProgramLog(Program* program, char* log) { return copy_out(program->log, log); }
int hiprtcGetCodeSize(Program* program, size_t* size) { return *size = program->library.size() + 1, SUCCESS; }
int hiprtcGetCode(Program* program, char* code) { return copy_out(program->library, code); }
int hiprtcDestroyProgram(Program** program) { return delete *program, SUCCESS; }
}
