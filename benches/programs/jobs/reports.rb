# Records pass through JSON and Marshal, are grouped, and are rendered as text.
require "json"
require "zlib"

rng = Random.new(1)
words = Array.new(3_000) { rng.bytes(rng.rand(2..8)).unpack1("H*") }

5.times do
  tickets = Array.new(20_000) do |id|
    { "id" => id, "owner" => words[rng.rand(200)], "labels" => words.sample(5, random: rng),
      "text" => Array.new(rng.rand(5..40)) { words[rng.rand(words.size)] }.join(" ") }
  end
  tickets = Marshal.load(Marshal.dump(JSON.parse(JSON.generate(tickets))))
  report = tickets.group_by { |ticket| ticket["owner"] }.map do |owner, owned|
    lines = owned.map { |ticket| "#{ticket["labels"].sort.join(",")}: #{ticket["text"].upcase}" }
    "#{owner}\n#{lines.join("\n")}"
  end
  puts Zlib.crc32(report.join)
end
