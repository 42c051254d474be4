// Commits the misuse that its argument names.
#include <cstdlib>
#include <string>

extern "C" void free_sized(void *, size_t) __attribute__((weak));

int main(int, char **arguments) {
    std::string misuse = arguments[1];
    char on_the_stack[64], *block = static_cast<char *>(malloc(100));
    if (misuse == "foreign") free(on_the_stack);
    if (misuse == "double free") free(block), free(block);
    if (misuse == "wrong size") free_sized(block, 99);
    if (misuse == "not 50") operator delete(operator new(100), 50);
    if (misuse == "overflow") block[100] = 1, free(block);
    if (misuse == "write after free") free(block), block[7] = 1, malloc(100);
}
