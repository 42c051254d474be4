# Orders are generated, written as JSON, parsed again, and grouped by customer.
[range(60000) | {
    id: .,
    customer: "customer \(. * 7919 % 3001)",
    items: [range(. % 4 + 1) as $line | {sku: "sku-\((. + $line) * 31 % 977)", cents: (. * 13 % 5000)}]
}]
| tojson | fromjson
| group_by(.customer)
| map({
    customer: .[0].customer,
    cents: (map(.items[].cents) | add),
    skus: (map(.items[].sku) | unique | join(","))
})
| sort_by(-.cents)
| .[:100]
