// MKL and OpenBLAS, through the CBLAS interface. It is loaded by name, which needs no headers.
#include "peer.hpp"

#include <stdexcept>

#include <dlfcn.h>

namespace bench {
namespace {

constexpr int row_major = 101, no_trans = 111, trans = 112, packed = 151, b_matrix = 162;

template <class In>
using Gemm = void(int, int, int, int, int, int, float, const In *, int, const In *, int, float, float *, int);

class Blas : public Peer {
  public:
    Blas(std::string name, const std::vector<const char *> &files) : name_(std::move(name)) {
        for (auto file = files.begin(); file != files.end() && !library_; file++)
            library_ = dlopen(*file, RTLD_NOW | RTLD_LOCAL);
        if (!library_)
            throw std::runtime_error(dlerror());
    }

    void add_product(Contestants &field, const Product &p) override {
        for (Order order : {Order::row_major, Order::transposed}) {
            add_gemm<float>(field, p, "sgemm", "cblas_sgemm", Dtype::f32, order);
            if (p.m == 1)
                add_gemv(field, p, order);
        }
    }

  protected:
    template <class Function> Function *find(const char *symbol) const {
        void *address = dlsym(library_, symbol);
        if (!address)
            throw std::runtime_error(dlerror());
        return reinterpret_cast<Function *>(address);
    }

    /// `multiply(x, w, y)` does one matrix of the batch.
    template <class In, class Multiply>
    void add(Contestants &field, const Product &p, const std::string &routine, Terms terms, Multiply multiply) const {
        const auto *x = static_cast<const In *>(p.x.as(terms.stored).data());
        const auto *w = static_cast<const In *>(p.w.as(terms.stored, terms.order).data());
        const View y = p.output(Dtype::f32);
        const auto call = [=, &p] {
            for (int64_t b = 0; b < p.batch; b++)
                multiply(x + b * p.m * p.k, w + b * p.n * p.k, static_cast<float *>(y.data()) + b * p.m * p.n);
        };
        const std::string label = name_ + " " + routine + " " + weight_form(terms);
        field.push_back(contestant(label, terms, looped(call), [y] { return y; }));
    }

    template <class In>
    void add_gemm(Contestants &field, const Product &p, const char *routine, const char *symbol, Dtype dtype,
                  Order order) const {
        const int m = p.m, n = p.n, k = p.k;
        const bool nk = order == Order::row_major;
        const auto gemm = find<Gemm<In>>(symbol);
        add<In>(field, p, routine, {dtype, dtype, order, false}, [=](const In *x, const In *w, float *y) {
            gemm(row_major, no_trans, nk ? trans : no_trans, m, n, k, 1, x, k, w, nk ? k : n, 0, y, n);
        });
    }

  private:
    void add_gemv(Contestants &field, const Product &p, Order order) const {
        const bool nk = order == Order::row_major;
        const int rows = nk ? p.n : p.k, columns = nk ? p.k : p.n;
        const auto gemv =
            find<void(int, int, int, int, float, const float *, int, const float *, int, float, float *, int)>(
                "cblas_sgemv");
        add<float>(field, p, "sgemv", {Dtype::f32, Dtype::f32, order, false},
                   [=](const float *x, const float *w, float *y) {
                       gemv(row_major, nk ? no_trans : trans, rows, columns, 1, w, columns, x, 1, 0, y, 1);
                   });
    }

    std::string name_;
    void *library_ = nullptr;
};

class OpenBlas final : public Blas {
  public:
    OpenBlas() : Blas("OpenBLAS", {"libopenblas.so.0"}) {}
    /// Names the kernels in use too.
    std::string description() const override { return find<const char *()>("openblas_get_config")(); }
    void set_threads(int threads) override { find<void(int)>("openblas_set_num_threads")(threads); }
};

class Mkl final : public Blas {
  public:
    Mkl() : Blas("MKL", {"libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so"}) {}

    std::string description() const override {
        char text[200] = {};
        find<void(char *, int)>("MKL_Get_Version_String")(text, sizeof text - 1);
        const std::string version = text;
        return version.substr(0, version.find("-Product"));
    }

    void set_threads(int threads) override { find<void(int)>("MKL_Set_Num_Threads")(threads); }

    void add_product(Contestants &field, const Product &p) override {
        Blas::add_product(field, p);
        if (p.batch == 1)
            add_packed(field, p);
        for (Order order : {Order::row_major, Order::transposed})
            add_gemm<uint16_t>(field, p, "bf16", "cblas_gemm_bf16bf16f32", Dtype::bf16, order);
    }

  private:
    void add_packed(Contestants &field, const Product &p) const {
        const int m = p.m, n = p.n, k = p.k;
        const Memory memory =
            allocate(find<size_t(int, int, int, int)>("cblas_sgemm_pack_get_size")(b_matrix, m, n, k));
        find<void(int, int, int, int, int, int, float, const void *, int, void *)>("cblas_sgemm_pack")(
            row_major, b_matrix, trans, m, n, k, 1, p.w.as(Dtype::f32).data(), k, memory.get());
        const auto compute =
            find<void(int, int, int, int, int, int, const float *, int, const void *, int, float, float *, int)>(
                "cblas_sgemm_compute");
        add<float>(field, p, "sgemm", {Dtype::f32, Dtype::f32, Order::row_major, true},
                   [=](const float *x, const float *, float *y) {
                       compute(row_major, no_trans, packed, m, n, k, x, k, memory.get(), k, 0, y, n);
                   });
    }
};

} // namespace

std::unique_ptr<Peer> load_mkl() { return std::make_unique<Mkl>(); }
std::unique_ptr<Peer> load_openblas() { return std::make_unique<OpenBlas>(); }

} // namespace bench
