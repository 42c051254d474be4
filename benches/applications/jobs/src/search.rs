//! tantivy: articles are indexed in several commits, merged into one segment, and searched.

use fastrand::Rng;
use rows::{Checksum, word};
use tantivy::collector::{Count, TopDocs};
use tantivy::indexer::NoMergePolicy;
use tantivy::query::QueryParser;
use tantivy::schema::{FAST, STORED, Schema, TEXT, Value};
use tantivy::{Index, IndexWriter, Order, TantivyDocument, doc};

const ARTICLES: usize = 40_000;
const ARTICLES_PER_COMMIT: usize = 5_000;
const QUERIES: usize = 1_500;
const WRITER_BYTES: usize = 64 << 20;

pub struct Corpus {
    /// The title and the body of each article.
    articles: Vec<(String, String)>,
    queries: Vec<String>,
}

impl Corpus {
    pub fn generate() -> Self {
        let mut rng = Rng::with_seed(1);
        let words: Vec<_> = (0..50_000).map(|_| word(&mut rng)).collect();
        // A word's frequency falls with its rank, as in a natural language.
        let mut text = |length: usize| {
            let pick = |_| words[(words.len() as f64).powf(rng.f64()) as usize - 1].as_str();
            (0..length).map(pick).collect::<Vec<_>>().join(" ")
        };
        let articles = (0..ARTICLES).map(|id| (text(6), text(20 + id % 120))).collect();
        let query = |number| match number % 3 {
            0 => text(3),
            1 => format!("{} AND {}", text(1), text(1)),
            _ => format!("\"{}\"", text(2)),
        };
        Self { articles, queries: (0..QUERIES).map(query).collect() }
    }

    pub fn index_and_search(&self) -> tantivy::Result<Checksum> {
        let mut schema = Schema::builder();
        let id = schema.add_u64_field("id", FAST);
        let title = schema.add_text_field("title", TEXT | STORED);
        let body = schema.add_text_field("body", TEXT | STORED);
        let index = Index::create_in_ram(schema.build());

        // One indexing thread and one merge, so that every run does the same work.
        let mut writer: IndexWriter = index.writer_with_num_threads(1, WRITER_BYTES)?;
        writer.set_merge_policy(Box::new(NoMergePolicy));
        for (number, (heading, text)) in (1u64..).zip(&self.articles) {
            writer.add_document(
                doc!(id => number, title => heading.as_str(), body => text.as_str()),
            )?;
            if (number as usize).is_multiple_of(ARTICLES_PER_COMMIT) {
                writer.commit()?;
            }
        }
        writer.merge(&index.searchable_segment_ids()?).wait()?;
        writer.wait_merging_threads()?;

        let searcher = index.reader()?.searcher();
        let parser = QueryParser::for_index(&index, vec![title, body]);
        let newest = TopDocs::with_limit(10).order_by_fast_field::<u64>("id", Order::Desc);
        let collectors = (Count, newest);
        let mut sum = Checksum::default();
        for query in &self.queries {
            let (count, hits) = searcher.search(&parser.parse_query(query)?, &collectors)?;
            sum.add_hash(count);
            for (_, address) in hits {
                let article: TantivyDocument = searcher.doc(address)?;
                sum.add_hash(article.get_first(title).and_then(|value| value.as_str()));
            }
        }
        Ok(sum)
    }
}
