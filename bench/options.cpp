#include "options.hpp"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace bench {

const char *const usage = R"(Usage: autocast-bench [SECTION...] [OPTION...]

Times the library beside its peers and the machine's limits, checks every timed result, and sums up the targets.
LD_LIBRARY_PATH picks the build of the library. Only a wrong result or an error fails the run.

Sections (default: all)
  memory       page faults, scratch space and frozen copies
  machine      FMA peak, read bandwidth and memcpy
  products     linear and matmul beside the peers, the FMA peak and read bandwidth
  prelu, cast  beside memcpy
  call         a 32-element PReLU beside PyTorch
  scaling      all threads beside one, from tiny work to large
  crowding     more threads than free cores
  growth       ten times the size
  conv         conv2d beside oneDNN and ONNX Runtime
  layers       norms, softmax, gelu, add and pooling beside PyTorch

Options (a LIST has commas between its items)
  --shape LIST     only rows whose label contains one of these, such as 1024x1024x1024, attention or 7x7
  --mnk LIST       these products in place of the built-in ones: MxNxK, or BxMxNxK for a batch
  --dtype LIST     of bf16, f16, f32
  --mode LIST      products: frozen, frozen-cast, plain-nk, plain-kn, cast-nk, cast-kn (or plain, cast);
                   others: first, last (where the channels are)
  --threads LIST   thread counts (default: 1 and all)
  --peers LIST     of onednn, mkl, openblas, pytorch, onnxruntime; or none
  --rounds N       turns for each contestant (default 7)
  --turn-ms N      the length of a turn (default 3)
  --verbose        print every contestant's time
  --smoke          one short round of the smaller work: checks results, but the times mean nothing
  --markdown FILE  write the tables there too
  --chart FILE     draw the products on one thread as SVG
)";

namespace {

using Words = std::vector<std::string>;

Words split(const std::string &text, char separator) {
    Words words;
    std::istringstream stream(text);
    for (std::string word; std::getline(stream, word, separator);)
        words.push_back(word);
    return words;
}

const std::string &one_of(const std::string &word, const std::string &what, const std::string &choices) {
    if (!Filter{split(choices, ' ')}.has(word))
        throw std::invalid_argument("unknown " + what + " '" + word + "': the choices are " + choices);
    return word;
}

int positive(const std::string &word, const std::string &option) {
    if (word.empty() || word.size() > 9 || word.find_first_not_of("0123456789") != word.npos || std::stoi(word) == 0)
        throw std::invalid_argument(option + " needs positive whole numbers, not '" + word + "'");
    return std::stoi(word);
}

Shape product_size(const std::string &word) {
    Shape size;
    double flops = 2;
    for (const std::string &part : split(word, 'x')) {
        size.push_back(positive(part, "--mnk"));
        flops *= size.back();
    }
    if (size.size() != 3 && size.size() != 4)
        throw std::invalid_argument("--mnk needs MxNxK or BxMxNxK, not '" + word + "'");
    if (flops > 1e15)
        throw std::invalid_argument("--mnk " + word + " is too large to time");
    return size;
}

/// Adds one item of an option's list.
void add_item(Options &options, const std::string &option, const std::string &word) {
    if (option == "--shape") {
        options.shapes.words.push_back(word);
    } else if (option == "--mnk") {
        options.products.push_back(product_size(word));
    } else if (option == "--threads") {
        options.threads.push_back(positive(word, option));
    } else if (option == "--peers") {
        options.peers.words.push_back(one_of(word, "peer", "onednn mkl openblas pytorch onnxruntime none"));
    } else if (option == "--dtype") {
        one_of(word, "dtype", "bf16 f16 f32");
        std::copy_if(all_dtypes.begin(), all_dtypes.end(), std::back_inserter(options.dtypes),
                     [&](Dtype dtype) { return name(dtype) == word; });
    } else if (word == "plain" || word == "cast") {
        options.modes.words.insert(options.modes.words.end(), {word + "-nk", word + "-kn"});
    } else {
        options.modes.words.push_back(
            one_of(word, "mode", "frozen frozen-cast plain plain-nk plain-kn cast cast-nk cast-kn first last"));
    }
}

void set_value(Options &options, const std::string &option, const std::string &value) {
    if (option == "--rounds")
        options.rounds = positive(value, option);
    else if (option == "--turn-ms")
        options.turn = positive(value, option) * 1e-3;
    else if (option == "--markdown")
        options.markdown = value;
    else if (option == "--chart")
        options.chart = value;
    else
        for (const std::string &word : split(value, ','))
            add_item(options, option, word);
}

} // namespace

bool Filter::has(const std::string &word) const {
    return words.empty() || std::find(words.begin(), words.end(), word) != words.end();
}

bool Filter::has_part_of(const std::string &label) const {
    const auto occurs = [&](const std::string &word) { return label.find(word) != label.npos; };
    return words.empty() || std::any_of(words.begin(), words.end(), occurs);
}

Options parse_options(const Words &arguments, int all_threads) {
    Options options;
    for (size_t i = 0; i < arguments.size(); i++) {
        const std::string &word = arguments[i];
        if (word == "--help" || word == "-h") {
            options.help = true;
        } else if (word == "--verbose") {
            options.verbose = true;
        } else if (word == "--smoke") {
            options.smoke = true;
            options.rounds = 1;
            options.turn = 0;
        } else if (word[0] != '-') {
            options.sections.words.push_back(
                one_of(word, "section", "memory machine products prelu cast call scaling crowding growth conv layers"));
        } else {
            one_of(word, "option",
                   "--shape --mnk --dtype --mode --threads --peers --rounds --turn-ms --markdown --chart --verbose "
                   "--smoke --help");
            if (++i == arguments.size())
                throw std::invalid_argument(word + " needs a value");
            set_value(options, word, arguments[i]);
        }
    }
    if (!options.chart.empty() && !options.sections.has("products"))
        throw std::invalid_argument("--chart needs the products section");
    if (options.dtypes.empty())
        options.dtypes.assign(all_dtypes.begin(), all_dtypes.end());
    if (options.threads.empty())
        options.threads = all_threads > 1 ? std::vector<int>{1, all_threads} : std::vector<int>{1};
    return options;
}

} // namespace bench
