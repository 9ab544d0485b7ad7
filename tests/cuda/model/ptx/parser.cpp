// Reads PTX as the emitter writes it: one kernel, with a statement on each line.

#include <cstdio>
#include <cstring>
#include <sstream>
#include <unordered_map>

#include "opcode.h"

namespace ptx {
namespace {

std::string trimmed(const std::string& text) {
    size_t first = text.find_first_not_of(" \t"), last = text.find_last_not_of(" \t;");
    return first == text.npos ? "" : text.substr(first, last + 1 - first);
}

std::string without_comments(std::string line) {
    for (size_t open; (open = line.find("/*")) != line.npos;) line.erase(open, line.find("*/", open) + 2 - open);
    return trimmed(line.substr(0, line.find("//")));
}

// The parts between those separators that stand outside braces.
std::vector<std::string> split(const std::string& text, char separator) {
    std::vector<std::string> parts(!text.empty());
    int depth = 0;
    for (char letter : text) {
        depth += (letter == '{') - (letter == '}');
        if (letter == separator && !depth) parts.emplace_back();
        else if (letter != ' ') parts.back() += letter;
    }
    return parts;
}

uint64_t number(const std::string& text) {
    bool is_float = text.starts_with("0f") || text.starts_with("0d");
    char* end;
    uint64_t value = std::strtoull(text.c_str() + 2 * is_float, &end, is_float ? 16 : 0);
    if (text.empty() || *end) throw Fault{"unknown operand " + text};
    return value;
}

class Parser {
public:
    Program read(const std::string& text) {
        std::istringstream lines(text);
        int count = 0;
        for (std::string line; std::getline(lines, line);) {
            count++;
            try {
                statement(without_comments(line), count);
            } catch (Fault& fault) {
                throw Fault{program.name + ", line " + std::to_string(count) + ": " + fault.what + "\n    " + trimmed(line)};
            }
        }
        for (auto& [index, label] : branches) {
            if (!labels.contains(label)) throw Fault{program.name + ": there is no label " + label};
            program.instructions[index].offsets[0] = labels[label];
        }
        return std::move(program);
    }

private:
    struct Registers {
        uint32_t first_row, count, bits;
    };

    Program program;
    bool in_body = false;
    std::unordered_map<std::string, Registers> registers;
    std::unordered_map<std::string, size_t> labels;
    std::vector<std::pair<size_t, std::string>> branches;

    void statement(const std::string& text, int line) {
        if (text == "{" || text == "}") in_body = text == "{";
        else if (!in_body) heading(text);
        else if (text.starts_with(".reg ")) declare(text);
        else if (text.ends_with(':')) labels[text.substr(0, text.size() - 1)] = program.instructions.size();
        else if (!text.empty() && !text.starts_with(".pragma ")) instruction(text, line);
    }

    void heading(const std::string& text) {
        if (size_t entry = text.find(".entry "); entry != text.npos)
            program.name = text.substr(entry + 7, text.find('(') - entry - 7);
        std::sscanf(text.c_str(), ".reqntid %u", &program.required_threads);
    }

    void declare(const std::string& text) {
        char type[8], prefix[8];
        uint32_t count;
        if (std::sscanf(text.c_str(), ".reg .%7s %7[%a-z]<%u>", type, prefix, &count) != 3 || !program.constants.empty())
            throw Fault{"registers are declared first, and as in `.reg .b32 %r<9>`"};
        uint32_t bits = std::strcmp(type, "pred") ? std::atoi(type + 1) : 1;
        registers[prefix] = {program.rows, count, bits};
        program.first_constant = program.rows += count * (bits == 64 ? 2 : 1);
    }

    Operand constant(uint64_t value) {
        auto [place, is_new] = program.constants.try_emplace(value, program.rows);
        program.rows += 2 * is_new;
        return {place->second, 0};
    }

    Operand operand(const std::string& text) {
        static const std::unordered_map<std::string, uint32_t> special = {
            {"%tid.x", Program::thread},   {"%laneid", Program::lane},     {"%ctaid.x", Program::block},
            {"%ntid.x", Program::threads}, {"%nctaid.x", Program::blocks},
        };
        if (text == "smem") return constant(SMEM_START);
        // A launch has one dimension, and parameters have addresses of their own.
        if (text == "%ctaid.y" || text == "%tid.y" || text == "arguments") return constant(0);
        if (!text.starts_with('%')) return constant(number(text));
        if (auto found = special.find(text); found != special.end()) return {found->second, 32};
        size_t digits = text.find_first_of("0123456789");
        auto found = registers.find(text.substr(0, digits));
        if (digits == text.npos || found == registers.end()) throw Fault{"unknown register " + text};
        auto [first_row, count, bits] = found->second;
        uint32_t index = number(text.substr(digits));
        if (index >= count) throw Fault{"undeclared register " + text};
        return {first_row + index * (bits == 64 ? 2 : 1), bits};
    }

    void instruction(std::string text, int line) {
        auto next_word = [&] {
            std::string word = text.substr(0, text.find(' '));
            return text = trimmed(text.substr(word.size())), word;
        };
        Program::Source source{"", text, line};
        Instruction instruction;
        if (text.starts_with('@')) {
            bool is_negated = text[1] == '!';
            instruction.guard = is_negated ? Instruction::if_false : Instruction::if_true;
            instruction.guard_row = operand(next_word().substr(1 + is_negated)).row;
        }
        source.opcode = next_word();
        std::vector<std::string> parts = split(source.opcode, '.');
        Opcode opcode{parts[0], {parts.begin() + 1, parts.end()}, {}};
        if (opcode.name == "bra") branches.emplace_back(program.instructions.size(), text);
        else read_operands(text, instruction, opcode);

        for (Family* family : {integer_handler, float_handler, comparison_handler, conversion_handler, memory_handler,
                               lanes_handler, matrix_handler, control_handler})
            if ((instruction.execute = family(opcode, instruction))) break;
        if (!instruction.execute) throw Fault{"the model doesn't know " + source.opcode + " with these operands"};
        program.instructions.push_back(std::move(instruction));
        program.sources.push_back(std::move(source));
    }

    void read_operands(const std::string& text, Instruction& instruction, Opcode& opcode) {
        size_t addresses = 0;
        for (const std::string& part : split(text, ',')) {
            std::vector<std::string> names = {part};
            if (part.starts_with('{')) names = split(part.substr(1, part.size() - 2), ',');
            if (part.starts_with('[') && addresses < std::size(instruction.offsets)) {
                names = split(part.substr(1, part.size() - 2), '+');
                // A displacement is a signed number of 32 bits.
                instruction.offsets[addresses++] = names.size() > 1 ? int32_t(number(names[1])) : 0;
                names.resize(1);
            }
            for (const std::string& name : names) instruction.operands.push_back(operand(name));
            opcode.lengths.push_back(names.size());
        }
    }
};

}  // namespace

Program parse(const std::string& text) { return Parser().read(text); }

}  // namespace ptx
