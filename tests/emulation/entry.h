// Follows a kernel's source, and exports what Python needs of the function named KERNEL.
// The compiler reads the signature, so typedefs and macros in it do no harm.

extern "C" decltype(KERNEL) KERNEL;  // an error unless it is extern "C", as CuPy requires

namespace fibers {

// NumPy's letter for the kind of a type; 'V' for a struct or void.
template <class T> constexpr int KIND = 'V';
template <class T> constexpr int KIND<const T> = KIND<T>;
template <class T> constexpr int KIND<volatile T> = KIND<T>;
template <class T> constexpr int KIND<const volatile T> = KIND<T>;
template <class T> constexpr int KIND<T*> = 'P';
template <> constexpr int KIND<bool> = 'b';
template <> constexpr int KIND<float> = 'f';
template <> constexpr int KIND<double> = 'f';
template <> constexpr int KIND<char> = 'i';
#define INTEGER(T)                                \
  template <> constexpr int KIND<signed T> = 'i'; \
  template <> constexpr int KIND<unsigned T> = 'u';
INTEGER(char) INTEGER(short) INTEGER(int) INTEGER(long) INTEGER(long long)
#undef INTEGER

struct Parameter {
  int is_pointer, kind, bytes;
};
template <class T> constexpr Parameter PARAMETER = {false, KIND<T>, sizeof(T)};
template <class T> constexpr Parameter PARAMETER<T*> = {true, KIND<T>, sizeof(T)};

template <class... Types> int describe(void (*)(Types...), Parameter* parameters) {
  int count = 0;
  ((parameters[count++] = PARAMETER<Types>), ...);
  return count;
}

template <int... I> struct Indices {};

template <class... Types, int... I> void call(void (*)(Types...), void** values, Indices<I...>) {
  ::KERNEL(*static_cast<Types*>(values[I])...);
}

template <class... Types> void call(void (*kernel)(Types...), void** values) {
  call(kernel, values, Indices<__integer_pack(int(sizeof...(Types)))...>{});
}

#define EXPORT extern "C" __attribute__((externally_visible))
EXPORT int emulated_signature(Parameter* parameters) { return describe(::KERNEL, parameters); }
EXPORT void emulated_entry(void** values) { call(::KERNEL, values); }
EXPORT char* emulated_anchor() {
  __shared__ char anchor;
  return &anchor;
}

}  // namespace fibers
