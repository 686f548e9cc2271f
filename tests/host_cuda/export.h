// Follows a .cu file: lets Python launch each kernel, and read its parameters' types as JSON.
#pragma once
#include <type_traits>
#include <utility>

namespace host_cuda {

struct Text {
  char characters[1 << 16];
  int used;

  template <class... Values>
  void add(const char* format, Values... values) {
    used += __builtin_snprintf(characters + used, sizeof characters - used, format, values...);
  }
};

// build.py defines `for_each_member` for every struct in the source.
template <class Type>
void describe(Text& text) {
  text.add(R"({"size": %zu, "alignment": %zu, )", sizeof(Type), alignof(Type));
  if constexpr (std::is_pointer_v<Type>) {
    text.add(R"("kind": "%s", "target": )", "pointer");
    describe<std::remove_const_t<std::remove_pointer_t<Type>>>(text);
  } else if constexpr (std::is_class_v<Type>) {
    text.add(R"("kind": "%s", "members": [)", "struct");
    Type whole = {};
    const char* separator = "";
    for_each_member(whole, [&](const char* name, auto& member) {
      text.add(R"(%s["%s", %td, )", std::exchange(separator, ", "), name, (char*)&member - (char*)&whole);
      describe<std::remove_reference_t<decltype(member)>>(text);
      text.add("%c", ']');
    });
    text.add("%c", ']');
  } else {
    const char integer = std::is_same_v<Type, bool> ? 'b' : std::is_signed_v<Type> ? 'i' : 'u';
    text.add(R"("kind": "%c")", std::is_floating_point_v<Type> ? 'f' : integer);
  }
  text.add("%c", '}');
}

inline Text description;

template <class... Parameters>
const char* signature(void (*)(Parameters...), int max_threads) {
  description.used = 0;
  description.add("[%d", max_threads);
  ((description.add("%c", ','), describe<Parameters>(description)), ...);
  description.add("%c", ']');
  return description.characters;
}

template <class... Parameters, size_t... numbers>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<numbers...>) {
  kernel(*static_cast<Parameters*>(arguments[numbers])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace host_cuda

#define EXPORT_KERNEL(kernel, max_threads)                                                \
  extern "C" __attribute__((visibility("default"))) const char* signature_of_##kernel() { \
    return host_cuda::signature(kernel, max_threads);                                     \
  }                                                                                       \
  extern "C" __attribute__((visibility("default"))) const char* launch_##kernel(          \
      void** arguments, const Dim3* grid, const Dim3* block, unsigned long long seed) {   \
    const auto thread = [](void** arguments) { host_cuda::call(kernel, arguments); };     \
    return host_cuda::run_grid(thread, arguments, *grid, *block, seed);                   \
  }
