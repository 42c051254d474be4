// g++ compiles this to assembly: the standard containers and algorithms, for several types.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

template <int Kind> struct Record {
    std::string name;
    std::variant<int, double, std::string> value;
    std::shared_ptr<Record> parent;
};

template <int Kind> std::string report(std::vector<Record<Kind>> records) {
    std::stable_sort(records.begin(), records.end(), [](auto &a, auto &b) { return a.name < b.name; });
    std::map<std::string, std::vector<Record<Kind>>> by_parent;
    std::unordered_map<std::string, std::function<void(std::ostream &)>> printers;
    for (auto &record : records) {
        by_parent[record.parent ? record.parent->name : ""].push_back(record);
        printers[record.name] = [record](std::ostream &out) {
            std::visit([&](auto &value) { out << value; }, record.value);
        };
    }
    std::ostringstream out;
    for (auto &[parent, children] : by_parent)
        for (auto &child : children) printers[child.name](out << parent);
    return out.str();
}

template std::string report(std::vector<Record<1>>);
template std::string report(std::vector<Record<2>>);
