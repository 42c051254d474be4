# Builds inverted indexes of generated documents, in hashes of arrays.
use strict;
use warnings;

srand 1;
my @words = map { join '', map { chr(97 + rand 26) } 0 .. 2 + rand 8 } 1 .. 30_000;

for my $round (1 .. 3) {
    my %index;
    for my $id (1 .. 5_000) {
        my $text = join ' ', map { $words[rand(@words) * rand] } 1 .. 40;
        my $position = 0;
        push @{ $index{$_}{$id} }, $position++ for split / /, $text;
    }
    my @lines = map { "$_: " . join ',', sort keys %{ $index{$_} } } sort keys %index;
    print unpack('%32C*', join "\n", @lines), "\n";
}
